"""Classic and enhanced DICOM files as one kind of thing: slices with attributes."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.multival import MultiValue
from pydicom.pixels import iter_pixels
from pydicom.uid import ExplicitVRBigEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from lggs_core.errors import LggsError

_FIRST_GROUPS = (b"\2\0", b"\x08\0", b"\0\x08")
"""How a file without a preamble starts: with group 2 or 8, the latter in either byte order."""


class PrivateAttribute(NamedTuple):
    """A maker's own attribute. Its tag depends on the block that the creator has in each file."""

    group: int
    creator: str
    offset: int

    def tag_in(self, scope: Dataset) -> int | None:
        try:
            return scope.private_block(self.group, self.creator).get_tag(self.offset)
        except KeyError:
            return None


Name = str | int | PrivateAttribute


@dataclass(frozen=True, eq=False)
class Slice:
    path: Path
    frame: int
    scopes: tuple[Dataset, ...]
    """Where to look for an attribute: the frame's functional groups, the shared ones, then the file."""

    def values(self, name: Name) -> list[Any]:
        for scope in self.scopes:
            tag = name.tag_in(scope) if isinstance(name, PrivateAttribute) else name
            if tag and tag in scope and not scope[tag].is_empty:
                value = scope[tag].value
                return list(value) if isinstance(value, MultiValue | list) else [value]
        return []

    def text(self, *names: Name) -> str | None:
        """The first of these attributes that has a value."""
        texts = (" ".join(map(str, self.values(name))).strip() for name in names)
        return next(filter(None, texts), None)

    def number(self, *names: Name) -> float | None:
        return next((float(value) for name in names for value in self.values(name)), None)

    def vector(self, name: str, length: int) -> np.ndarray:
        vector = np.array(self.values(name), float)
        if len(vector) != length or not np.isfinite(vector).all():
            raise LggsError(f"it has no valid {name}")
        return vector


def read_dataset(path: Path, stop_before_pixels: bool = False) -> Dataset:
    """Also from a file without the preamble or the file header, as old archives hold them."""
    with path.open("rb") as file:
        is_bare = file.read(2) in _FIRST_GROUPS  # forced, pydicom would parse any file to its end
    dataset = dcmread(path, stop_before_pixels=stop_before_pixels, force=is_bare)
    is_implicit, is_little_endian = dataset.original_encoding
    explicit = ExplicitVRLittleEndian if is_little_endian else ExplicitVRBigEndian
    dataset.file_meta.setdefault("TransferSyntaxUID", ImplicitVRLittleEndian if is_implicit else explicit)
    return dataset


def read_slices(path: Path) -> list[Slice]:
    """A file's slices, without their pixels; none if it is not an MR image."""
    try:
        dataset = read_dataset(path, stop_before_pixels=True)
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
    """(slice, row, column), rescaled, and dark where there is no signal."""
    planes: dict[Slice, np.ndarray] = {}
    for path in {each.path for each in slices}:
        wanted = sorted((each for each in slices if each.path == path), key=lambda each: each.frame)
        for each, plane in zip(wanted, _decode(path, [each.frame for each in wanted]), strict=True):
            slope, intercept = each.number("RescaleSlope") or 1, each.number("RescaleIntercept") or 0
            planes[each] = plane.astype(np.float32) * slope + intercept
    pixels = np.stack([planes[each] for each in slices])
    # Not from the top of the stored bits, which few images reach.
    return pixels.max() - pixels if slices[0].text("PhotometricInterpretation") == "MONOCHROME1" else pixels


def _decode(path: Path, frames: list[int]) -> list[np.ndarray]:
    """Each (row, column)."""
    dataset = read_dataset(path)
    if int(dataset.get("NumberOfFrames") or 1) != len(dataset.get("PerFrameFunctionalGroupsSequence") or [0]):
        raise LggsError("its frames do not each have a position")
    try:
        return list(iter_pixels(dataset, indices=frames))
    except Exception as error:  # each decoder has its own
        syntax = dataset.file_meta.TransferSyntaxUID
        if syntax.is_compressed:
            raise LggsError(f"its pixels ({syntax.name}) cannot be decoded: decompress them first") from error
        raise LggsError("one of its files is cut short or damaged") from error


def _items(group: Dataset) -> Iterator[Dataset]:
    return (element.value[0] for element in group if element.VR == "SQ" and element.value)
