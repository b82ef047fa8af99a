"""From one grid to another: the one that was asked for, joined slabs, or a coarser one to show."""

import math

import numpy as np
import torch
from torch import Tensor

from lggs_core.fourier import centre, fft
from lggs_core.geometry import Grid
from lggs_core.volume import Volume

ON_LATTICE = 0.05
"""How far from a lattice point, in voxels, still counts as on it."""


def to_recon_grid(image: Tensor, grid: Grid, recon_grid: Grid) -> Tensor:
    """Fourier-interpolate and crop a complex (z, y, x) image, keeping its intensities.

    The grids share their centre and directions. Voxels beyond the encoded field of view are zero.
    """
    steps = recon_grid.spacing_mm / grid.spacing_mm
    for axis in np.argsort(np.divide(recon_grid.shape, grid.shape)).tolist():  # shrink before growing
        n, size = grid.shape[axis], recon_grid.shape[axis]
        if size <= n and abs(steps[axis] - 1) * size < 1e-3:
            image = image.narrow(axis, centre(n, size).start, size)
        else:
            synthesis = _synthesis(n, size, float(steps[axis])).to(image)
            image = (fft(image, (axis,)).movedim(axis, -1) @ synthesis).movedim(-1, axis)
    return image.contiguous()


def _synthesis(n: int, size: int, step: float) -> Tensor:
    """(n, size): from a centred spectrum to points `step` voxels apart.

    Padding the spectrum instead would round the step to fit a whole number of points, and stretch the image.
    """
    frequency = (torch.arange(n, dtype=torch.float64)[:, None] - n // 2) / n
    position = (torch.arange(size, dtype=torch.float64) - size // 2) * step
    is_resolved = (frequency * step >= -0.5 - 1e-6) & (frequency * step < 0.5 - 1e-6)
    is_encoded = (position - ((n - 1) / 2 - n // 2)).abs() <= (n + 1) / 2
    return torch.exp(2j * torch.pi * frequency * position) * (is_resolved & is_encoded) / n**0.5


def join_slabs(volumes: list[Volume]) -> Volume | None:
    """One volume, if the slabs lie on one lattice and leave no gap. The nearer slab fills an overlap."""
    first = volumes[0].grid
    starts = []
    for volume in volumes:
        grid = volume.grid
        corners = np.array([[0, 0, 0], *np.diag(grid.shape)])
        indices = np.linalg.solve(first.steps_mm.T, (grid.position_mm(corners) - first.affine[:3, 3]).T).T
        starts.append(round(indices[0, 0]))
        if (
            grid.shape[1:] != first.shape[1:]
            or abs(indices - corners - [starts[-1], 0, 0]).max() > ON_LATTICE
        ):
            return None

    start, depth = np.array(starts), np.array([volume.grid.shape[0] for volume in volumes])
    z = np.arange(start.min(), (start + depth).max())[:, None]
    is_inside = (start <= z) & (z < start + depth)
    owners = np.where(is_inside, abs(z - start - (depth - 1) / 2), np.inf).argmin(1)
    if not is_inside.any(1).all() or len(set(owners)) < len(volumes):  # a hidden slab would be lost
        return None
    data = torch.stack([volumes[n].data[at - start[n]] for at, n in zip(z[:, 0], owners, strict=True)])
    return Volume(data, first.slices(start.min(), len(data)))


def binning(grid: Grid, most_voxels: float) -> tuple[int, ...]:
    """How many voxels to average along (z, y, x), finest first. Dropping slices could hide a lesion."""
    shape, factors = np.array(grid.shape), np.ones(3, int)
    while np.ceil(shape / factors).prod() > max(most_voxels, 1):
        factors[np.where(factors < shape, grid.spacing_mm * factors, np.inf).argmin()] += 1
    return tuple(factors.tolist())


def binned(values: np.ndarray, factors: tuple[int, ...]) -> np.ndarray:
    """The means of blocks; the last along an axis may be short."""
    values = np.nan_to_num(values.astype(np.float32))
    for axis, (n, factor) in enumerate(zip(values.shape, factors, strict=True)):
        if factor > 1:
            starts = np.arange(0, n, factor)
            counts = np.diff([*starts, n]).reshape([-1] + [1] * (2 - axis))
            values = np.add.reduceat(values, starts, axis) / counts.astype(np.float32)
    return values


def binned_grid(grid: Grid, factors: tuple[int, ...]) -> Grid:
    to_fine = np.diag([*factors, 1.0])
    to_fine[:3, 3] = (np.array(factors) - 1) / 2
    shape = tuple(math.ceil(n / factor) for n, factor in zip(grid.shape, factors, strict=True))
    return Grid(shape, grid.affine @ to_fine)
