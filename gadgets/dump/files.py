"""Stream items as files: NIfTI for what has a place in the patient, NumPy for the rest."""

import datetime as dt
import json
import os
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from gadgets.items import Calibrated, Centred, Encoded, Geometry, Image, Measurement, Readouts, Reconstruction
from gadgets.scan.report import Report
from lggs_core.geometry import Grid
from lggs_core.kspace import KSpace, to_volume
from lggs_core.nifti import make_nifti
from prior_store.files import make_private_folder

File = tuple[str, Callable[[BinaryIO], object]]
"""A name, and what writes its content."""


class Dumper:
    """Of one gadget and one scan."""

    def __init__(self, what: str, folder: Path, report: Report) -> None:
        self._what, self._folder, self._report = what, folder, report
        self._blocks = count()
        self._inputs: list[Tensor] = []
        self._parts: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(self, item: object) -> None:
        """A full disk costs the dump, but not the scan."""
        try:
            for file in self._files(item):
                self._write(*file)
        except OSError as error:
            self._report.warn(f"the dump is incomplete: {error.strerror}", "output")

    def _files(self, item: object) -> Iterator[File]:
        match item:
            case Readouts():
                number = next(self._blocks)
                yield _npy(f"readouts_{number:05}", item.data)
                yield _npy(f"heads_{number:05}", item.headers)
            case Measurement():
                yield from _measurement(item)
            case Calibrated():
                yield _npy(_named("acs", item.measurement.geometry), item.acs)
            case Centred(measurement=Measurement(geometry=geometry), batch=batch):
                self._inputs.append(batch.centred.cpu())
                if batch.planes.stop == len(item.maps):
                    yield from _planes("input", torch.cat(self._inputs), geometry)
                    self._inputs.clear()
            case Encoded(measurement=Measurement(geometry=geometry)) if self._what == "maps":
                yield from _planes("maps", item.maps.flatten(1, 2), geometry)
                blurred = item.low_res.volume.data
                yield from _niftis(_named("calibration_image", geometry), blurred, geometry.grid)
            case Encoded(measurement=Measurement(geometry=geometry)) if item.prior:
                yield from _niftis(_named("guide", geometry), item.prior.image, geometry.grid)
                yield from _niftis(_named("valid", geometry), item.prior.valid.byte(), geometry.grid)
            case Reconstruction():
                yield from self._once_whole("reconstruction", _as_array(item.volume.data), item.geometry)
            case Image():
                name = "image" if item.series == "image" else f"image_{item.series}"
                yield from self._once_whole(name, item.pixels, item.geometry)

    def _once_whole(self, what: str, part: np.ndarray, geometry: Geometry) -> Iterator[File]:
        self._parts[name := _named(what, geometry)].append(part)
        if sum(map(len, self._parts[name])) >= geometry.recon_grid.shape[0]:
            yield from _niftis(name, np.concatenate(self._parts.pop(name)), geometry.recon_grid)

    def _write(self, name: str, write: Callable[[BinaryIO], object]) -> None:
        """A name that is taken, by an earlier `Dump` of this chain, gets a number."""
        self._report.dump = self._report.dump or f"{dt.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"
        make_private_folder(folder := self._folder / self._report.dump)
        stem, _, suffix = name.replace(os.sep, "_").rpartition(".")
        paths = (folder / f"{stem}{f'-{n}' * (n > 1)}.{suffix}" for n in count(1))
        path = next(path for path in paths if not path.exists())
        with open(path, "xb", opener=partial(os.open, mode=0o600)) as file:
            try:
                write(file)
                file.flush()
            except BaseException:
                path.unlink()
                raise


def _named(what: str, geometry: Geometry) -> str:
    return "_".join([what, *(f"{name}{value}" for name, value in vars(geometry.counters).items() if value)])


def _measurement(item: Measurement) -> Iterator[File]:
    geometry = item.geometry
    facts = {
        "axes": ["x", "coil", "kz", "ky"] if geometry.is_3d else ["slice", "coil", "ky", "kx"],
        "noise_std": float(item.noise_std),
        "nominal_acceleration": float(item.nominal_acceleration),
        "zyx_to_lps_mm": geometry.grid.affine.tolist(),
    }
    yield f"{_named('kspace', geometry)}.json", lambda file: file.write(json.dumps(facts, indent=2).encode())
    yield f"{_named('kspace', geometry)}.npy", partial(_write_dense, item.kspace)
    yield _npy(_named("mask", geometry), item.kspace.mask)
    if not item.reference.is_own:
        yield f"{_named('reference', geometry)}.npy", partial(_write_dense, item.reference.kspace)


def _write_dense(kspace: KSpace, file: BinaryIO) -> None:
    """A plane at a time: with its zeros, a 3D scan may not fit in memory."""
    n_planes, *shape = kspace.mask.shape
    header = {"descr": "<c8", "fortran_order": False, "shape": (n_planes, kspace.n_coils, *shape)}
    np.lib.format.write_array_header_1_0(file, header)
    for plane in range(n_planes):
        file.write(kspace.dense(slice(plane, plane + 1)).numpy(force=True).astype("<c8").tobytes())


def _npy(name: str, values: Tensor | np.ndarray) -> File:
    return f"{name}.npy", lambda file: np.save(file, _as_array(values), allow_pickle=False)


def _planes(what: str, planes: Tensor, geometry: Geometry) -> Iterator[File]:
    """(plane, n, row, column) on any matrix over the encoded field of view, with n as the fourth axis."""
    volumes, grid = to_volume(planes.movedim(1, 0), geometry.is_3d), geometry.grid
    steps_mm = grid.steps_mm * np.divide(grid.shape, volumes.shape[1:])[:, None]
    return _niftis(_named(what, geometry), volumes, Grid.centred(volumes.shape[1:], steps_mm, grid.centre_mm))


def _niftis(name: str, values: Tensor | np.ndarray, grid: Grid) -> Iterator[File]:
    """Few viewers open complex NIfTI, so the phase, in radians, is a file of its own."""
    array = _as_array(values)
    yield f"{name}.nii", lambda file: file.write(make_nifti(array, grid).to_bytes())
    if np.iscomplexobj(array):
        yield f"{name}_phase.nii", lambda file: file.write(make_nifti(np.angle(array), grid).to_bytes())


def _as_array(values: Tensor | np.ndarray) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, Tensor) else values
