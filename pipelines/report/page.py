"""One scan's page."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from gadgets import Gadget
from gadgets.exam_info import describe_volume
from gadgets.items import Image
from gadgets.scan.context import Context
from gadgets.scan.findings import worst_first
from lggs_core.registration import SAME_HEAD
from lggs_core.regrid import binned, binned_grid, binning
from pipelines.loading.loader import Pipeline
from pipelines.report import viewer
from pipelines.report.evidence import MAPS, Evidence
from pipelines.report.rendering import check_page, write_html

MOST_VOXELS = 32_000_000
"""Over all volumes and layers. Each takes at most 4/3 of a byte, which bounds the page."""


class Page:
    """Made before the scan runs, so that a bad path costs no work. The scan must run through `watched`."""

    def __init__(self, path: Path, scan: Path, pipeline: Pipeline) -> None:
        check_page(path, [scan])
        self._path, self._name, self._pipeline, self._evidence = path, scan.name, pipeline, Evidence()
        self.watched = self._evidence.watching(pipeline)

    def write(self, images: list[Image], context: Context) -> None:
        """`images` are the scan's whole volumes, with their extra series."""
        evidence = self._evidence
        evidence.settle_time(context.report)
        mains = [image for image in images if image.series == "image"]
        mains.sort(key=lambda image: image.geometry.counters)
        layers = [_layers(image, images, evidence) for image in mains]
        share = MOST_VOXELS / max(1, sum(layer.size for each in layers for layer in each.values()))
        write_html(
            self._path,
            "scan.html",
            "viewer.js",
            name=self._name,
            report=context.report.as_dict(),
            findings=worst_first(context.report.findings),
            volumes=[_volume(*pair, share, evidence, context) for pair in zip(mains, layers, strict=True)],
            titles=_titles([vars(image.geometry.counters) for image in mains]),
            gadgets={name: _described(gadget) for name, gadget in self._pipeline.items()},
            device=context.device,
            same_head=SAME_HEAD,
            change_range=viewer.CHANGE_RANGE,
        )


def _titles(volumes: list[dict[str, int]]) -> list[str]:
    """Each volume by the counters that tell it from the others."""
    varying = {name for each in volumes for name, value in each.items() if value != volumes[0][name]}
    return [", ".join(f"{name} {n}" for name, n in each.items() if name in varying) for each in volumes]


def _layers(image: Image, images: list[Image], evidence: Evidence) -> dict[str, np.ndarray]:
    """(z, y, x) each: the image, its other series, and what the page adds."""
    beside = {
        "image" if other is image else f"series {other.series}": (
            other.pixels if other.is_signed else np.abs(other.pixels)
        )
        for other in images
        if other.geometry.counters == image.geometry.counters
        and other.series not in MAPS
        and other.grid.matches(image.grid)
    }
    return beside | {name: layer.data.numpy(force=True) for name, layer in evidence.layers(image).items()}


def _volume(
    image: Image, layers: dict[str, np.ndarray], share: float, evidence: Evidence, context: Context
) -> dict[str, Any]:
    geometry, sampling = image.geometry, evidence.samplings.get(image.geometry.counters)
    factors = binning(image.grid, share * image.pixels.size)
    shown = viewer.as_bytes({name: binned(layer, factors) for name, layer in layers.items()})
    return {
        "exam": describe_volume(geometry, context),  # as the store would keep it, so without identifiers
        "provenance": image.provenance,
        "grid": image.grid,
        "is_3d": geometry.is_3d,
        "sampling": sampling,
        "binning": factors,
        "data": {
            "layers": {name: viewer.packed(layer) for name, layer in shown.items()},
            "views": viewer.views(binned_grid(image.grid, factors), geometry.centre_header["read_dir"].any()),
            "mask": sampling and viewer.packed(sampling.kinds),
        },
    }


def _described(gadget: Gadget) -> tuple[str, dict[str, object]]:
    """Its class, and the properties that are not at their defaults. A path's folders may name someone."""
    fields = (field for field in dataclasses.fields(gadget) if field.init)  # type: ignore[arg-type]
    values = {f.name: value for f in fields if (value := getattr(gadget, f.name)) != f.default}
    return type(gadget).__name__, {key: v.name if isinstance(v, Path) else v for key, v in values.items()}
