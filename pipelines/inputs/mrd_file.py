"""Reading raw ISMRMRD files, in blocks of records: a hundred times faster than one acquisition at a time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np
import torch
from ismrmrd.hdf5 import acquisition_header_dtype
from numpy.lib.recfunctions import require_fields

from gadgets.items import Readouts
from gadgets.scan.flags import refuse_compressed
from gadgets.scan.header import Header, parse_header
from lggs_core.errors import LggsError
from pipelines.inputs.adjustment import with_prescan_flagged
from pipelines.inputs.endless_reads import reading
from prior_store.fingerprint import Fingerprint

BLOCK_SIZE = 128
IMAGE_SUFFIXES = (".nii", ".nii.gz", ".dcm", ".ima")


@dataclass(frozen=True, eq=False)
class RawFile:
    header: Header
    _records: h5py.Dataset
    _path: Path

    @property
    def n_readouts(self) -> int:
        return len(self._records)

    def readouts(self, block_size: int = BLOCK_SIZE) -> Iterator[Readouts]:
        """The `blocks` that are to be reconstructed."""
        return with_prescan_flagged(self.blocks(block_size), self.header)

    def fingerprint(self) -> Fingerprint:
        fingerprint = Fingerprint()
        for block in self.readouts():
            fingerprint.add(block.data.numpy())
        return fingerprint

    def blocks(self, block_size: int = BLOCK_SIZE) -> Iterator[Readouts]:
        """In the order of the file. A block also ends where the numbers of coils or samples change."""
        for start in range(0, self.n_readouts, block_size):
            try:
                with reading(self._path):
                    records = self._records[start : start + block_size]
            except OSError:
                raise LggsError(f"the file is damaged or truncated from readout {start} on") from None
            headers = records["head"]
            if headers.dtype != acquisition_header_dtype:  # other writers pad the fields
                headers = require_fields(headers, acquisition_header_dtype)
            refuse_compressed(headers)
            shapes = np.stack([headers["active_channels"], headers["number_of_samples"]], 1).astype(int)
            sizes = np.fromiter(map(len, records["data"]), int)
            if len(wrong := np.flatnonzero((sizes != 2 * shapes.prod(1)) | (sizes == 0))):
                raise LggsError(
                    f"the file is damaged or truncated: readout {start + wrong[0]} is empty, or is not "
                    "active_channels × number_of_samples long"
                )
            changes = np.flatnonzero(np.diff(shapes, axis=0).any(1)) + 1
            for first, stop in pairwise([0, *changes, len(records)]):
                data = np.concatenate(records["data"][first:stop], dtype=np.float32).view(np.complex64)
                samples = torch.from_numpy(data.reshape(-1, *shapes[first]))
                yield Readouts(headers=headers[first:stop].copy(), data=samples)


@contextmanager
def open_scan(path: Path | str) -> Iterator[RawFile]:
    """Open a raw file read-only.

    Messages leave the path out, since file names often carry the patient's name.
    """
    with _open(path := Path(path)) as file:
        try:
            with reading(path):
                group = _raw_group(file)
                xml = _xml(group)
            scan = RawFile(parse_header(xml), group["data"], path)
        except (OSError, KeyError, RuntimeError):
            raise LggsError("the file is damaged or truncated: its HDF5 structure cannot be read") from None
        yield scan


def _open(path: Path) -> h5py.File:
    try:
        with path.open("rb") as raw:
            start = raw.read(32)
    except OSError as error:
        raise LggsError(f"the scan cannot be read: {os.strerror(error.errno or 0).lower()}") from None
    if not h5py.is_hdf5(path):
        raise LggsError(_what_else(path, start))
    try:
        return h5py.File(path, "r")
    except BlockingIOError:
        raise LggsError("the file is still being written by another program") from None
    except OSError:
        raise LggsError("the file is truncated or damaged: HDF5 cannot open it") from None


def _what_else(path: Path, start: bytes) -> str:
    if not start:
        return "the file is empty"
    # Siemens VB files open with a buffer named Config; later ones with a zero and a count of measurements.
    starts_like_twix = b"Config\0" in start or (start[:4] == bytes(4) and start[4:5].strip(b"\0"))
    if starts_like_twix or path.suffix.lower() == ".dat":
        return (
            "this looks like a Siemens twix file: convert it with "
            "`siemens_to_ismrmrd -f SCAN.dat -o SCAN.h5 -Z`, and reconstruct the numbered files in order, "
            "since the last is the image and an earlier one holds its noise"
        )
    if path.name.lower().endswith(IMAGE_SUFFIXES):
        return "this is an image, not raw data: to use it as a prior, run `lggs prior import`"
    return "this is not an ISMRMRD HDF5 file"


def _raw_group(file: h5py.File) -> h5py.Group:
    groups = {key: item for key, item in file.items() if isinstance(item, h5py.Group)}
    raw = {key: group for key, group in groups.items() if _holds_readouts(group.get("data"))}
    if len(raw) == 1:
        return next(iter(raw.values()))
    if raw:
        raise LggsError(
            f"the file holds several scans, in the groups {', '.join(map(repr, raw))}: copy one out with "
            "`h5copy -i SCAN.h5 -o ONE.h5 -s GROUP -d dataset`, or leave out siemens_to_ismrmrd's `-M`"
        )
    if "kspace" in file:
        raise LggsError(
            "this is a fastMRI file, which has no readout headers or geometry: write each measured line "
            "of its `kspace` as an acquisition with the `ismrmrd` package, under its `ismrmrd_header`"
        )
    if any(key.startswith("image") for group in groups.values() for key in group):
        raise LggsError(
            "the file holds images but no raw data: export the raw data from the scanner, and convert it "
            "with the vendor's ISMRMRD converter"
        )
    raise LggsError("the file holds no ISMRMRD readouts")


def _holds_readouts(data: object) -> bool:
    if not isinstance(data, h5py.Dataset) or data.ndim != 1:
        return False
    if not {"head", "data"} <= {*(data.dtype.names or ())}:
        return False
    has_fields = {*acquisition_header_dtype.names} <= {*(data.dtype["head"].names or ())}
    return has_fields and h5py.check_vlen_dtype(data.dtype["data"]) is not None


def _xml(group: h5py.Group) -> bytes:
    xml = group.get("xml")
    if not isinstance(xml, h5py.Dataset) or xml.size != 1 or not h5py.check_string_dtype(xml.dtype):
        raise LggsError("the file has readouts but no MRD header")
    return bytes(np.ravel(xml[...])[0])
