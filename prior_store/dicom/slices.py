"""Classic and enhanced DICOM files as one kind of thing: slices with attributes."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.multival import MultiValue
from pydicom.pixels import pixel_array

from lggs_core.errors import LggsError


@dataclass(frozen=True, eq=False)
class Slice:
    path: Path
    frame: int
    scopes: tuple[Dataset, ...]
    """Where to look for an attribute: the frame's functional groups, the shared ones, then the file."""

    def values(self, name: str | int) -> list[Any]:
        for scope in self.scopes:
            if name in scope and not scope[name].is_empty:
                value = scope[name].value
                return list(value) if isinstance(value, MultiValue | list) else [value]
        return []

    def text(self, *names: str | int) -> str | None:
        """The first of these attributes that has a value."""
        texts = (" ".join(map(str, self.values(name))).strip() for name in names)
        return next(filter(None, texts), None)

    def number(self, *names: str) -> float | None:
        return next((float(value) for name in names for value in self.values(name)), None)

    def vector(self, name: str, length: int) -> np.ndarray:
        vector = np.array(self.values(name), float)
        if len(vector) != length or not np.isfinite(vector).all():
            raise LggsError(f"it has no valid {name}")
        return vector


def read_slices(path: Path) -> list[Slice]:
    """A file's slices, without their pixels; none if it is not an MR image."""
    try:
        dataset = dcmread(path, stop_before_pixels=True)
        if dataset.get("Modality") != "MR" or "Rows" not in dataset:
            return []
        shared = [
            item for group in dataset.get("SharedFunctionalGroupsSequence", []) for item in _items(group)
        ]
        frames = dataset.get("PerFrameFunctionalGroupsSequence") or [Dataset()]
        return [Slice(path, n, (*_items(group), *shared, dataset)) for n, group in enumerate(frames)]
    except Exception:  # pydicom fails in many ways on bytes that are not DICOM
        return []


def read_pixels(slices: list[Slice]) -> np.ndarray:
    """(slice, row, column), rescaled."""
    files = {path: _decode(path) for path in {each.path for each in slices}}
    for each in slices:
        if len(files[each.path]) != len(each.scopes[-1].get("PerFrameFunctionalGroupsSequence") or [None]):
            raise LggsError("its frames do not each have a position")
    return np.stack(
        [
            files[each.path][each.frame].astype(np.float32) * (each.number("RescaleSlope") or 1)
            + (each.number("RescaleIntercept") or 0)
            for each in slices
        ]
    )


def _decode(path: Path) -> np.ndarray:
    """(frame, row, column)."""
    dataset = dcmread(path)
    try:
        return pixel_array(dataset).reshape(-1, dataset.Rows, dataset.Columns)
    except Exception as error:  # each decoder has its own
        syntax = dataset.file_meta.TransferSyntaxUID
        if syntax.is_compressed:
            raise LggsError(f"its pixels ({syntax.name}) cannot be decoded: decompress them first") from error
        raise LggsError("one of its files is cut short or damaged") from error


def _items(group: Dataset) -> Iterator[Dataset]:
    return (element.value[0] for element in group if element.VR == "SQ" and element.value)
