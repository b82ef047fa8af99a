"""The two visits made comparable: magnitudes on one lattice, with the same blur."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lggs_core.geometry import Grid
from lggs_core.registration.deformation import Deformation
from lggs_core.registration.resampling import coverage_mask, interpolate
from lggs_core.registration.transforms import apply
from lggs_core.volume import LowResImage, Volume

FINE_MM = 2.0
"""The finest voxels on which visits are compared. Finer ones cost time and add mostly noise."""

AIR = 0.25
"""The magnitude, relative to tissue, up to which a voxel lies outside the head."""


@dataclass(frozen=True, eq=False)
class View:
    """A visit on a lattice that is parallel to the scan's."""

    image: Tensor
    """(z, y, x): the magnitude, about one in tissue, or its texture."""

    valid: Tensor
    """(z, y, x), bool: where it was measured."""

    head: Tensor
    """(z, y, x), bool: where it was measured and is brighter than air."""

    grid: Grid


def magnitude(volume: Volume, resolution_mm: float = 0) -> Volume:
    """The magnitude, about one in tissue, on voxels no finer than `resolution_mm`."""
    data = volume.data.abs().nan_to_num_(0, 0, 0)
    sparse = data.flatten()[:: data.numel() // 100_003 + 1].double()
    tissue = sparse[sparse > sparse.mean()]
    data = (data / tissue.median() if len(tissue) else data * 0).float()
    return coarsened(Volume(data, volume.grid), resolution_mm)


def coarsened(volume: Volume, resolution_mm: float) -> Volume:
    """The same field of view on voxels of about `resolution_mm`, along the axes that are finer."""
    grid = volume.grid
    n_voxels = np.array(grid.shape)
    shape = np.clip(np.round(n_voxels * grid.spacing_mm / max(resolution_mm, 1e-6)), 1, n_voxels)
    stride = n_voxels / shape
    stride[shape == 1] = np.maximum(stride, resolution_mm / grid.spacing_mm)[shape == 1]
    if (stride == 1).all():
        return volume
    middle = (n_voxels - 1) / 2 + stride * (shape // 2 - (shape - 1) / 2)
    coarse = Grid.centred(tuple(shape), grid.steps_mm * stride[:, None], grid.position_mm(middle))
    return Volume(interpolate(volume, coarse, np.eye(4)), coarse)


def scan_view(image: Volume) -> View:
    """A `magnitude` as it is."""
    return View(image.data, torch.ones(image.grid.shape, dtype=torch.bool), image.data > AIR, image.grid)


def prior_view(
    prior: Volume,
    scan: LowResImage,
    grid: Grid,
    transform: np.ndarray,
    deformation: Deformation | None = None,
) -> View:
    """The `magnitude` of a prior on `grid`, as the scan's calibration band would show it."""
    image = interpolate(prior, grid, transform, deformation)
    image, valid = through_band(image, grid, scan), coverage_mask(prior.grid, grid, transform, deformation)
    return View(image, valid, valid & (image > AIR), grid)


def through_band(image: Tensor, grid: Grid, scan: LowResImage) -> Tensor:
    """A real `image` on `grid`, made as the scan's was: the magnitude of its band, blurred by the window."""
    steps = grid.spacing_mm / scan.volume.grid.spacing_mm
    for windows in ([(window > 0).float() for window in scan.window], scan.window):
        for axis, window in enumerate(windows):
            if not (window == 1).all():
                image = _low_pass(image, axis, window, steps[axis])
        image = image.abs()
    return image


def voxels_per_cell(grid: Grid, scan: LowResImage) -> float:
    """How many voxels of `grid` make one independent sample: a fold's width, or the window's blur."""
    blur_mm = scan.volume.grid.spacing_mm * [len(window) / float(window.sum()) for window in scan.window]
    return float(np.clip(np.maximum(blur_mm, 2 * FINE_MM) / grid.spacing_mm, 1, grid.shape).prod())


def padded(grid: Grid, margin: ArrayLike) -> Grid:
    """`grid` with `margin` (3,) more voxels at both ends of each axis."""
    return Grid.centred(tuple(grid.shape + 2 * np.asarray(margin)), grid.steps_mm, grid.centre_mm)


def enclosing(prior: Grid, lattice: Grid, transform: np.ndarray) -> Grid:
    """A grid with the steps of `lattice`, which `transform` takes to a box around the whole prior."""
    back = np.linalg.inv(transform)
    corners = prior.position_mm(list(product(*((0, n - 1) for n in prior.shape))))
    centre = apply(back, prior.centre_mm)
    radius = abs((apply(back, corners) - centre) @ np.linalg.inv(lattice.steps_mm)).max(0)
    return Grid.centred(tuple(2 * radius.round() + 1), lattice.steps_mm, centre)


def _low_pass(image: Tensor, axis: int, window: Tensor, step: float) -> Tensor:
    """Weight the spectrum by the `window` of a grid whose voxels are 1 / `step` of these."""
    n = image.shape[axis]
    frequency = np.fft.fftshift(np.fft.fftfreq(len(window)))
    weight = torch.from_numpy(np.interp(np.fft.rfftfreq(n, step), frequency, window.numpy())).float()
    circulant = torch.fft.irfft(torch.fft.rfft(torch.eye(n)) * weight, n)
    return (image.movedim(axis, -1) @ circulant).movedim(-1, axis)
