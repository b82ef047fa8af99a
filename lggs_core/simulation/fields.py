"""Random fields and blurs, the raw material of simulated images."""

from functools import cache

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F


def normal(rng: Generator, *shape: int) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, np.float32))


def complex_noise(rng: Generator, *shape: int) -> Tensor:
    """White, with complex variance one."""
    return torch.view_as_complex(normal(rng, *shape, 2)) / 2**0.5


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def stretch(coarse: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Real (..., row, column) images, smoothly enlarged to `shape`."""
    rows, columns = map(_enlarging, shape, coarse.shape[-2:])
    return rows @ coarse @ columns.T


@cache
def _enlarging(n: int, n_coarse: int) -> Tensor:
    """(n, n_coarse): cubic interpolation, which is much faster as a product."""
    identity = torch.eye(n_coarse)[None, None]
    return F.interpolate(identity, (n, n_coarse), mode="bicubic", align_corners=True)[0, 0]


def smooth_field(rng: Generator, shape: tuple[int, ...], cell: float) -> Tensor:
    """(..., row, column), of about unit variance, that changes over `cell` pixels."""
    return stretch(normal(rng, *shape[:-2], *(round(n / cell) + 2 for n in shape[-2:])), shape[-2:])


def blur(image: Tensor, sigma: float | tuple[float, float]) -> Tensor:
    """A Gaussian blur of the last two axes."""
    return torch.from_numpy(ndimage.gaussian_filter(image.numpy(), sigma, axes=(-2, -1), truncate=3))
