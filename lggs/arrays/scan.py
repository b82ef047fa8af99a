"""An array of k-space as the header and readouts of a scan, so that it meets the checks of a raw file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from ismrmrd.hdf5 import acquisition_header_dtype

from gadgets.items import Readouts
from gadgets.scan import flags
from gadgets.scan.header import Encoding, Header, Limit, Space
from lggs_core.errors import LggsError
from lggs_core.geometry import Grid
from lggs_core.line_patterns import are_partitions
from lggs_core.plausible import check_plausible

AXES = "partition", "line", "readout"
USUAL_VIEW_MM, USUAL_SLICE_MM = 230, 3
AXIAL = np.eye(3)[::-1]
"""An array has no place in the patient, so its (z, y, x) are taken as superior, posterior and left."""

MOST_HOLES = 0.02
"""The share of a measured line's samples that may be zero in every coil, as integers are by chance."""


@dataclass(frozen=True, eq=False)
class ArrayScan:
    kspace: np.ndarray
    """(z, coil, y, x)."""

    measured: np.ndarray
    """(z, y), bool."""

    grid: Grid
    is_3d: bool
    noise: np.ndarray | None

    @classmethod
    def of(
        cls, kspace: object, spacing_mm: Sequence[float] | None, is_3d: bool | None, noise: object | None
    ) -> Self:
        data = as_array(kspace, "kspace", ("slice or partition", "coil", "line", "readout"))
        if not np.iscomplexobj(data):
            raise LggsError(f"kspace must be complex, but is {data.dtype}")
        power = np.stack([np.square(abs(each), dtype=float).sum(0) for each in data])  # (z, y, x)
        measured = _measured_lines(power)
        # A few slices far apart look just like partitions, so that is never assumed.
        if is_3d is None and are_partitions(power.sum(2).max(1)):
            raise LggsError(
                "the first axis of kspace may be partitions or slices: give is_3d as True or False"
            )
        is_3d = bool(is_3d)
        if not is_3d and not measured.any(1).all():
            raise LggsError(
                f"slice {measured.any(1).argmin()} of kspace is all zero: leave it out, or set is_3d"
            )
        _check_centred(power if is_3d else power.sum(0))
        noise = None if noise is None else as_array(noise, "noise", ("coil", "sample"))
        if noise is not None and len(noise) != data.shape[1]:
            raise LggsError(
                f"noise has {len(noise)} coils along its first axis, but kspace has {data.shape[1]}"
            )
        return cls(data, measured, _grid(power.shape, spacing_mm, is_3d), is_3d, noise)

    @property
    def header(self) -> Header:
        matrix = (self.grid.shape[0] if self.is_3d else 1, *self.grid.shape[1:])
        space = Space(matrix=matrix, fov_mm=tuple((self.grid.spacing_mm * matrix).tolist()))
        limits = {"kspace_encoding_step_1": _limit(self.measured.max(0))}
        limits["kspace_encoding_step_2" if self.is_3d else "slice"] = _limit(self.measured.max(1))
        encoding = Encoding(encoded=space, recon=space, limits=limits)
        return Header(encodings=(encoding,), n_coils=self.kspace.shape[1], noise_bandwidth=1)

    def readouts(self) -> Iterator[Readouts]:
        if self.noise is not None:
            noise = _block(self.noise[None])
            noise.headers["flags"] = 1 << flags.NOISE - 1
            yield noise
        for z in np.flatnonzero(self.measured.any(1)):
            block = _block(self.kspace[z].swapaxes(0, 1)[self.measured[z]])
            headers, middle = block.headers, np.array(self.grid.shape) // 2
            headers["idx"]["kspace_encode_step_1"] = np.flatnonzero(self.measured[z])
            headers["idx"]["kspace_encode_step_2" if self.is_3d else "slice"] = z
            headers["position"] = self.grid.position_mm(middle if self.is_3d else [z, *middle[1:]])
            headers["slice_dir"], headers["phase_dir"], headers["read_dir"] = self.grid.directions
            headers["center_sample"] = middle[2]
            yield block


def as_array(values: object, name: str, axes: tuple[str, ...]) -> np.ndarray:
    if isinstance(values, torch.Tensor):  # NumPy lacks its shortest types
        values = values.to(torch.promote_types(values.dtype, torch.float32)).numpy(force=True)
    array = np.asarray(values)
    if array.ndim != len(axes) or not array.size or array.dtype.kind not in "uifc":
        raise LggsError(
            f"{name} must be numbers along ({', '.join(axes)}), but is {array.dtype} {array.shape}"
        )
    if not np.isfinite(array).all():
        raise LggsError(f"{name} contains NaN or Inf")
    return array


def _measured_lines(power: np.ndarray) -> np.ndarray:
    """Zeros within a line would pass for measurements, and leave their aliases in the image."""
    if not power.any():
        raise LggsError("kspace is all zero")
    first, last = np.flatnonzero(power.any((0, 1)))[[0, -1]]
    measured = power.max(2) > 0
    if np.mean(power[measured][:, first : last + 1] == 0) > MOST_HOLES:
        raise LggsError(
            "kspace has zeros within its lines, but only whole lines may be left out: "
            "the readout must be the last axis"
        )
    return measured


def _check_centred(power: np.ndarray) -> None:
    """`power` has the encoded axes alone."""
    for axis, (name, n) in enumerate(zip(AXES[-power.ndim :], power.shape, strict=True)):
        profile = np.moveaxis(power, axis, 0).reshape(n, -1).max(1)
        if abs(profile.argmax() - n // 2) > max(2, n / 4):
            raise LggsError(
                f"the signal peaks at {profile.argmax()} of {n} along the {name} axis: kspace must be "
                "centred, as by fftshift, and ordered (slice or partition, coil, line, readout)"
            )
        if n >= 8 and not (profile[: n // 2].any() and profile[n // 2 + 1 :].any()):
            raise LggsError(f"kspace needs samples on both sides of its centre along the {name} axis")


def _grid(shape: tuple[int, ...], spacing_mm: Sequence[float] | None, is_3d: bool) -> Grid:
    if spacing_mm is None:
        pixel_mm = USUAL_VIEW_MM / max(shape[1:])
        spacing_mm = pixel_mm if is_3d else USUAL_SLICE_MM, pixel_mm, pixel_mm
    spacing = as_array(spacing_mm, "spacing_mm", ("z, y, x",))
    if len(spacing) != 3 or not (spacing > 0).all():
        raise LggsError("spacing_mm must be three positive numbers, along (z, y, x)")
    try:
        check_plausible(grid := Grid.centred(shape, AXIAL * spacing[:, None]))
    except LggsError as error:
        raise LggsError(f"kspace with this spacing_mm: {error}") from None
    return grid


def _limit(measured: np.ndarray) -> Limit:
    """Zeros at an end were left out on purpose, as by partial Fourier, unless a lattice skips them anyway."""
    steps, n = np.flatnonzero(measured), len(measured)
    first, last, gap = int(steps[0]), int(steps[-1]), np.diff(steps).max(initial=1)
    return Limit(
        minimum=first if first >= gap else 0, maximum=last if n - last > gap else n - 1, centre=n // 2
    )


def _block(data: np.ndarray) -> Readouts:
    headers = np.zeros(len(data), acquisition_header_dtype)
    return Readouts(headers=headers, data=torch.from_numpy(data.astype(np.complex64, order="C")))
