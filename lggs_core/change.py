"""The subtraction of two registered visits, quiet where noise and misregistration explain it."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from lggs_core.matching import SHADING_MM, local_fit, match
from lggs_core.normalisation import intensity_scale

DARKEST_TISSUE = 0.3
"""Of the tissue level."""

DETAIL_MM = 0.5
POOLING_MM = (1, 2)
"""Gaussians' standard deviations. A small change is judged by its own voxels, and a faint one by more."""

SLIP = 0.15
"""In voxels: how far matching and interpolation typically leave an edge from its place."""

HALF_SHOWN = 2
"""In standard deviations. At twice this, 94% of a difference is shown, and at half of it 6%."""

HATCH = 0.05


class Comparison(NamedTuple):
    """(z, y, x) each, and real."""

    prior: Tensor
    """In the intensity, shading and sharpness of the new image; zero where it does not reach."""

    change: Tensor
    """Now less then, as a share of the surrounding tissue's intensity; hatched where the prior ends."""

    unreached: float
    """The share of the tissue that was not compared."""


def compare(now: Tensor, prior: Tensor, valid: Tensor, spacing_mm: np.ndarray) -> Comparison:
    """From magnitudes (z, y, x) on one grid, in any two scales, and the mask of where `prior` reaches."""
    level = intensity_scale(now) or 1
    now = now / level
    head = now > DARKEST_TISSUE
    tissue = head & valid
    if not (ratios := (now / prior)[tissue & (prior > 0)]).numel():
        return uncompared(now.shape)
    then = match(prior * ratios.median(), now, valid, tissue, spacing_mm[1:])
    score = _significance(now, then, tissue, spacing_mm)
    shown = 1 - 1 / (1 + (score / HALF_SHOWN) ** 4)
    change = shown * _blur(now - then, DETAIL_MM / spacing_mm) / _local_level(then, tissue, spacing_mm[1:])
    unreached = 1 - int(tissue.count_nonzero()) / int(head.count_nonzero())
    return Comparison(then * valid * level, torch.where(valid, change, _hatching(now.shape)), unreached)


def uncompared(shape: tuple[int, ...]) -> Comparison:
    """For a volume that the prior does not reach at all."""
    return Comparison(torch.zeros(shape), _hatching(shape), 1)


def _significance(now: Tensor, then: Tensor, tissue: Tensor, spacing_mm: np.ndarray) -> Tensor:
    """|now − then| in standard deviations of what noise and misregistration would give.

    Only an edge that both visits have can be misregistered, so a new or vanished lesion never excuses itself.
    """
    score = torch.zeros_like(now)
    for mm in POOLING_MM:
        width = mm / spacing_mm
        edges = torch.zeros_like(now)
        for axis in range(3):
            edges += _blur(_slope(now, axis) ** 2, width).minimum(_blur(_slope(then, axis) ** 2, width))
        difference = _blur(now - then, width).abs()
        is_plain = tissue & (edges <= edges[tissue].median())
        noise = 1.48 * difference[is_plain].median().clamp_min(1e-3)  # a robust standard deviation
        score = score.maximum(difference / (noise**2 + SLIP**2 * edges).sqrt())
    return score


def _slope(image: Tensor, axis: int) -> Tensor:
    """Half the range of three neighbours, which unlike their central difference sees a thin line."""
    return torch.from_numpy(ndimage.morphological_gradient(image.numpy(), np.roll([3, 1, 1], axis))) / 2


def _blur(image: Tensor, width: np.ndarray) -> Tensor:
    return torch.from_numpy(ndimage.gaussian_filter(image.numpy(), width, truncate=3))


def _local_level(image: Tensor, tissue: Tensor, pixel_mm: np.ndarray) -> Tensor:
    """The tissue's mean around each voxel, so that a change does not depend on the coils' shading."""
    ones = torch.ones(1, *image.shape[1:])
    offsets = [local_fit(ones, *each, SHADING_MM / pixel_mm) for each in zip(image - 1, tissue, strict=True)]
    return (1 + torch.stack(offsets)).clamp_min(DARKEST_TISSUE)


def _hatching(shape: tuple[int, ...]) -> Tensor:
    """Oblique stripes, since zero would read as "no change", and viewers show a NaN as zero."""
    z, y, x = map(torch.arange, shape)
    return torch.where((z[:, None, None] + y[:, None] + x) % 8 < 4, HATCH, -HATCH)
