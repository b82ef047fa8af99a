"""What is left of an image without its brightness, its coil shading and the strength of its edges."""

import torch
from torch import Tensor

from lggs_core.geometry import Grid

FLOOR = 0.02
"""Contrast, relative to tissue, below which a region counts as flat and is not amplified."""


def blur(image: Tensor, grid: Grid, sigma_mm: float) -> Tensor:
    """A Gaussian within each slice of (z, y, x), so that one slice and a whole head are treated alike."""
    along_y, along_x = (_gaussian(grid.shape[axis], sigma_mm / grid.spacing_mm[axis]) for axis in (1, 2))
    return along_y @ (image @ along_x.T)


def texture(image: Tensor, grid: Grid, scale_mm: float) -> Tensor:
    """(z, y, x): the detail finer than `scale_mm`, divided by its local root mean square."""
    detail = image - blur(image, grid, scale_mm)
    return detail / (blur(detail.square(), grid, 2 * scale_mm) + FLOOR**2).sqrt()


def _gaussian(n: int, sigma: float) -> Tensor:
    """(n, n), with rows that sum to one. It is cut off because tiny products are slow denormals."""
    distance = (torch.arange(n) - torch.arange(n)[:, None]).abs() / sigma
    weight = torch.exp(-distance.square() / 2) * (distance < 4)
    return weight / weight.sum(1, keepdim=True)
