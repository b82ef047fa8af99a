"""A gain too smooth to hide a lesion, and too small to turn the noise in air into signal."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lggs_core.geometry import Grid
from lggs_core.sense import conjugate_gradients
from lggs_core.volume import Volume

MOST_GAIN = 3.0
"""And its inverse is the least."""

SPACING_MM = 5.0
"""Of a gain's voxels, between which it is linear."""

WIDTH_MM = 30.0
"""The standard deviation of the kernel K: the distance over which the gain can change."""

NOISE_MM3 = 100.0
"""The variance of a rough logarithm, relative to the gain's own, times its voxel's volume."""

N_STEPS = 150
"""Of conjugate gradients, which settle within 100 for a head."""


def tissue_level(magnitude: Tensor) -> Tensor:
    """The mean, weighted by energy. Unlike a median, it ignores how much air surrounds the head."""
    unit = magnitude / magnitude.max()
    return (magnitude * unit**2).sum() / (unit**2).sum()


def fit_gain(log_gain: Volume, weights: Tensor) -> Volume:
    """The smooth, bounded gain near rough logarithms, which count by their `weights` from 0 to 1.

    It is the Gaussian-process regression K (K + noise / weights)⁻¹ log_gain. A blur would flatten the slope
    at the scalp, where shading is steepest. This follows it, and returns to one far from the head.
    """
    grid, bound = log_gain.grid, math.log(MOST_GAIN)
    kernel = _kernel(grid, grid)
    root = (weights[None] * float(grid.spacing_mm.prod()) / NOISE_MM3).sqrt()
    wanted = root * log_gain.data.clamp(-bound, bound)
    dual = conjugate_gradients(lambda x: root * kernel(root * x) + x, wanted, N_STEPS)
    finer = np.where(np.array(grid.shape) > 1, np.maximum(1, grid.spacing_mm / SPACING_MM), 1)
    fine = Grid.centred(tuple(np.ceil(grid.shape * finer)), grid.steps_mm / finer[:, None], grid.centre_mm)
    field = _kernel(grid, fine)(root * dual)[0]
    return Volume((field / (1 + (field / bound) ** 8) ** (1 / 8)).exp(), fine)  # a clamp would leave an edge


def with_gain(volume: Volume, gain: Volume) -> Volume:
    """`volume` times the `gain` at its voxels."""
    grid, data = volume.grid, torch.empty_like(volume.data)
    first_mm = grid.position_mm(np.moveaxis(np.indices((1, *grid.shape[1:])), 0, -1)[0])
    first = torch.from_numpy(reach(gain.grid, first_mm)).float()
    step = torch.from_numpy(
        np.diff(reach(gain.grid, grid.position_mm([[0, 0, 0], [1, 0, 0]])), axis=0)
    ).float()
    for z, pixels in enumerate(volume.data):  # a whole volume's positions would take far more memory than it
        data[z] = pixels * _interpolate(gain.data[None], first + z * step)[0].to(data.device)
    return Volume(data, grid)


def sample(fields: Tensor, grid: Grid, points_mm: np.ndarray) -> Tensor:
    """(field, z, y, x) on `grid`, at LPS points (..., 3), as (field, ...). The faces continue outwards."""
    return _interpolate(fields, torch.from_numpy(reach(grid, points_mm)).float())


def reach(grid: Grid, points_mm: np.ndarray) -> np.ndarray:
    """LPS points (..., 3) along the grid's (z, y, x), where its faces lie at -1 and 1."""
    index = (points_mm - grid.affine[:3, 3]) @ np.linalg.inv(grid.steps_mm)
    return (2 * index + 1) / grid.shape - 1


def _interpolate(fields: Tensor, at: Tensor) -> Tensor:
    points = at.flip(-1).reshape(1, 1, 1, -1, 3)
    values = F.grid_sample(fields[None], points, padding_mode="border", align_corners=False)
    return values.view(len(fields), *at.shape[:-1])


def _kernel(grid: Grid, onto: Grid) -> Callable[[Tensor], Tensor]:
    """The Gaussian K, for (1, z, y, x) on `grid`, to a grid with the same centre and directions."""

    def axes(grid: Grid) -> list[Tensor]:
        steps = (grid.spacing_mm / WIDTH_MM).tolist()
        return [(torch.arange(n) - n // 2) * step for n, step in zip(grid.shape, steps, strict=True)]

    z, y, x = (
        torch.exp(-0.5 * (to[:, None] - of).clamp(-6, 6) ** 2)  # tinier numbers are slow
        for to, of in zip(axes(onto), axes(grid), strict=True)
    )
    return lambda field: (z @ (y @ field @ x.T).flatten(2)).view(1, *onto.shape)
