"""Saving a server's slices, in the formats and with the provenance that a replay of the file would give."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import ismrmrd
import numpy as np

from gadgets.items import Counters, Geometry, Image
from gadgets.scan.context import Context
from gadgets.scan.findings import Finding
from gadgets.scan.report import PriorUse, Provenance
from lggs_core.errors import LggsError
from lggs_core.geometry import Grid
from pipelines.api import make_context
from pipelines.inputs.listing import grouped
from pipelines.inputs.mrd_file import RawFile
from pipelines.outputs.files import replacing, with_all_findings, write_images
from pipelines.outputs.mrd import describe, write_messages


def save_received(
    messages: list[ismrmrd.Image], path: Path, kind: str, scan: RawFile, subject: str | None
) -> list[str]:
    """Returns any warnings of the writer."""
    # So that these files say which scan they show.
    context = replace(make_context(scan.header, None, subject, "cpu"), fingerprint=scan.fingerprint())
    if kind == "mrd":
        _save_messages(messages, path, context)
    else:
        write_images(as_volumes(messages), path, kind, context)
    return context.report.warnings


def _save_messages(messages: list[ismrmrd.Image], path: Path, context: Context) -> None:
    all_series = grouped(messages, lambda each: each.image_series_index)
    if any(len({(each.data.shape, each.data_type) for each in series}) > 1 for series in all_series):
        raise LggsError("the server mixed shapes or types in one series, which ISMRMRD files cannot hold")
    with suppress(LggsError):  # another program's images are saved as they came
        images = with_all_findings(as_volumes(messages), context)
        for image, slices in zip(images, _by_volume(messages), strict=True):
            for each in slices:
                _bring_up_to_date(each, image, context.header.protocol)
    with replacing(path, "mrd", context) as temporary:
        write_messages(messages, temporary, context)


def _bring_up_to_date(message: ismrmrd.Image, image: Image, protocol: str | None) -> None:
    """Give a slice what was found after it left. Its comment may also say something of this slice alone."""
    as_sent = replace(image, findings=_findings(message)).comment
    comments = message.meta["ImageComments"].replace(as_sent, image.comment)
    message.meta = {**message.meta, **describe(image, protocol), "ImageComments": comments}


def as_volumes(messages: list[ismrmrd.Image]) -> list[Image]:
    """The inverse of `as_messages`."""
    try:
        return [_volume(slices) for slices in _by_volume(messages)]
    except (LookupError, TypeError, ValueError):
        raise LggsError("these are not whole volumes from lggs, so they can only be saved as .h5") from None


def _by_volume(messages: list[ismrmrd.Image]) -> list[list[ismrmrd.Image]]:
    return grouped(messages, lambda m: (m.image_series_index, m.repetition, m.contrast, m.phase, m.set))


def _findings(message: ismrmrd.Image) -> tuple[Finding, ...]:
    """A warning that comes without its kind and severity is a plain one."""
    about = json.loads(message.meta["LGGS_Volume"])
    typed = [Finding(**each) for each in about.get("findings", [])]
    return tuple(typed or (Finding("other", "warning", sentence) for sentence in about["warnings"]))


def _volume(slices: list[ismrmrd.Image]) -> Image:
    last = slices[-1]
    about, made = json.loads(last.meta["LGGS_Volume"]), json.loads(last.meta["LGGS_Provenance"])
    grid = Grid(tuple(about["shape"]), np.array(about["affine"], float).reshape(4, 4))
    pixels = np.concatenate([each.data[0] for each in slices])
    if pixels.shape != grid.shape or [each.slice for each in slices] != list(range(len(slices))):
        raise ValueError("slices are missing")
    if pixels.dtype == np.uint16:
        pixels = pixels * np.float32(last.meta["LGGS_IntensityPerLevel"])
    counters = Counters(last.repetition, last.contrast, last.phase, last.set, about["stack"])
    thickness_mm = last.field_of_view[2]
    geometry = Geometry.of_image(
        grid, is_3d=about["is_3d"], slice_thickness_mm=thickness_mm, counters=counters
    )
    return Image(
        pixels=pixels,
        grid=grid,
        first_slice=0,
        full_scale=about["full_scale"],
        geometry=geometry,
        series=about["series"],
        provenance=Provenance(**made | {"prior": made["prior"] and PriorUse(**made["prior"])}),
        findings=_findings(last),
    )
