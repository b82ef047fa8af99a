"""What is left of an image without its brightness, its coil shading and the strength of its edges."""

from collections.abc import Iterable

import torch
from torch import Tensor

from lggs_core.geometry import Grid

FLOOR = 0.02
"""Contrast, relative to tissue, below which a region counts as flat and is not amplified."""

FAINTEST = 0.001
"""The same for an image that was filtered to a narrow band, which holds little contrast."""


def blur(image: Tensor, grid: Grid, sigma_mm: float, axes: Iterable[int] = (1, 2)) -> Tensor:
    """A Gaussian on (z, y, x); by default within slices, which treats one slice and a whole head alike."""
    for axis in axes:
        gaussian = _gaussian(grid.shape[axis], sigma_mm / grid.spacing_mm[axis])
        image = gaussian @ image if axis == 1 else (image.movedim(axis, 2) @ gaussian.T).movedim(2, axis)
    return image


def texture(
    image: Tensor, grid: Grid, scale_mm: float, axes: Iterable[int] = (1, 2), floor: float = FLOOR
) -> Tensor:
    """(z, y, x): the detail finer than `scale_mm` along `axes`, divided by its local root mean square."""
    detail = image - blur(image, grid, scale_mm, axes)
    return detail / (blur(detail.square(), grid, max(6, 2 * scale_mm)) + floor**2).sqrt()


def _gaussian(n: int, sigma: float) -> Tensor:
    """(n, n), with rows that sum to one. It is cut off because tiny products are slow denormals."""
    distance = (torch.arange(n) - torch.arange(n)[:, None]).abs() / sigma
    weight = torch.exp(-distance.square() / 2) * (distance < 4)
    return weight / weight.sum(1, keepdim=True)
