"""ISMRMRD images: one per slice, each with its own position."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

import h5py
import ismrmrd
import numpy as np

from gadgets.context import Context
from gadgets.items import Image

_COPIED = ("measurement_uid", "patient_table_position", "acquisition_time_stamp", "physiology_time_stamp")


def write_mrd(images: list[Image], path: Path, context: Context) -> None:
    with ismrmrd.Dataset(path, "dataset") as dataset:
        dataset.write_xml_header(context.header.xml)
        for message in as_messages(images):
            dataset.append_image(f"image_{message.image_series_index}", message)


def holds_only_images(path: Path) -> bool:
    """Whether an existing file is earlier output, or empty, and so safe to replace."""
    try:
        with h5py.File(path, "r") as file:
            return all(key == "xml" or key.startswith("image") for group in file.values() for key in group)
    except (OSError, AttributeError, TypeError):
        return path.stat().st_size == 0


def as_messages(images: Iterable[Image]) -> Iterator[ismrmrd.Image]:
    """Clients append a series to one array, so a series never mixes shapes or kinds of image."""
    numbers: dict[tuple[object, ...], int] = {}
    n_sent: Counter[int] = Counter()
    for image in images:
        key = image.series, image.frame.counters.stack, image.pixels.shape[1:]
        series, meta = numbers.setdefault(key, len(numbers)), _meta(image)
        for z in range(len(image.pixels)):
            n_sent[series] += 1
            message = _slice(image, z, series, n_sent[series])
            message.attribute_string = meta
            yield message


def _slice(image: Image, z: int, series: int, number: int) -> ismrmrd.Image:
    grid, frame = image.grid, image.frame
    message = ismrmrd.Image.from_array(image.pixels[None, z : z + 1], transpose=False)
    _, rows, columns = grid.shape
    slice_dir, phase_dir, read_dir = grid.directions
    fields = {name: frame.head[name] for name in _COPIED} | {
        "position": grid.position_mm([z, rows // 2, columns // 2]),
        "read_dir": read_dir,
        "phase_dir": phase_dir,
        "slice_dir": slice_dir,
        "field_of_view": [columns * grid.spacing_mm[2], rows * grid.spacing_mm[1], frame.slice_thickness_mm],
        "slice": z,
        **{name: getattr(frame.counters, name) for name in ("repetition", "contrast", "phase", "set")},
        "image_type": ismrmrd.IMTYPE_COMPLEX if np.iscomplexobj(image.pixels) else ismrmrd.IMTYPE_MAGNITUDE,
        "image_series_index": series,
        "image_index": number,
    }
    for name, value in fields.items():
        plain = np.asarray(value).tolist()
        setattr(message, name, tuple(plain) if isinstance(plain, list) else plain)
    return message


def _meta(image: Image) -> str:
    provenance, (_, phase_dir, read_dir) = image.provenance, image.grid.directions
    white = float(np.percentile(np.abs(image.pixels), 99.5))
    label = "LGGS_GUIDED" if provenance.prior else "LGGS_UNGUIDED"
    meta = {
        "DataRole": "Image",
        "ImageProcessingHistory": ["LGGS", "PRIOR_GUIDED" if provenance.prior else "UNGUIDED"],
        "SequenceDescriptionAdditional": label if image.series == "image" else f"LGGS_{image.series.upper()}",
        "ImageComments": ". ".join(
            [*(f"WARNING: {warning}" for warning in image.warnings), provenance.summary()]
        ),
        "ImageRowDir": [f"{value:.9f}" for value in read_dir],
        "ImageColumnDir": [f"{value:.9f}" for value in phase_dir],
        "Keep_image_geometry": "1",
        "WindowCenter": f"{white / 2:.6g}",
        "WindowWidth": f"{white:.6g}",
        "LGGS_Provenance": json.dumps(asdict(provenance)),
    }
    # Character references keep the text ASCII, so its length in characters is its length in bytes.
    return ismrmrd.Meta(meta).serialize().encode("ascii", "xmlcharrefreplace").decode()
