"""Taking out of a guide what rigid registration leaves: small local shifts, and another sharpness or gain."""

import torch
from torch import Tensor
from torch.nn import functional as F

from lggs_core.network.guide import Guide

CELL = 16
WINDOW_STD = 1.5
"""The fit's Gaussian window, in cells. It is too wide to draw a new lesion into the guide."""

RIDGE = 1e-4


@torch.no_grad()
def fit_guide(guide: Guide, x: Tensor) -> Guide:
    """`guide` with its middle slice w replaced by the w + Σ_j c_j f_j nearest to x (image, row, column).

    The f_j are 1, w, and the first and second differences of w along each axis; the c_j are real and smooth.
    """
    middle = guide.slices.shape[1] // 2
    w, valid = guide.slices[:, middle], guide.valid[:, middle]
    features = _features(guide) * valid[:, None]
    weights = _local_regression(features, (x - w) * valid)
    slices = guide.slices.clone()
    slices[:, middle] += (weights * features).sum(1)
    return guide._replace(slices=slices)


def _features(guide: Guide) -> Tensor:
    """(image, feature, row, column). A neighbour that the prior does not cover counts as w itself."""
    middle = guide.slices.shape[1] // 2
    w, valid = guide.slices[:, middle], guide.valid[:, middle]
    sides = [[(w.roll(step, dim), valid.roll(step, dim)) for step in (1, -1)] for dim in (1, 2)]
    if guide.slices.shape[1] > 2:
        sides.append([(guide.slices[:, g], guide.valid[:, g]) for g in (middle - 1, middle + 1)])
    features = [torch.ones_like(w), w]
    for pair in sides:
        before, after = (torch.where(is_valid, value - w, 0) for value, is_valid in pair)
        features += [(after - before) * 0.5, after + before]
    return torch.stack(features, 1)


def _local_regression(features: Tensor, target: Tensor) -> Tensor:
    """The real weights, shaped like `features` (image, feature, row, column), that best give `target`."""
    rows, columns = target.shape[1:]
    both = F.pad(torch.cat([features, target[:, None]], 1), (0, -columns % CELL, 0, -rows % CELL))
    cells = both.unflatten(3, (-1, CELL)).unflatten(2, (-1, CELL)).permute(0, 2, 4, 1, 3, 5).flatten(4)
    parts = torch.view_as_real(cells).flatten(4)
    moments = (parts[..., :-1, :] @ parts.mT).double() / CELL**2  # a GPU's rounding could outweigh the ridge
    for dim in (1, 2):
        at = torch.arange(moments.shape[dim], dtype=moments.dtype, device=moments.device)
        window = (-(((at[:, None] - at) / WINDOW_STD) ** 2) / 2).softmax(1)
        moments = (moments.movedim(dim, -1) @ window.T).movedim(-1, dim)
    weights = _solve(moments).to(parts).permute(0, 3, 1, 2).contiguous()
    return F.interpolate(weights, scale_factor=CELL, mode="bilinear")[..., :rows, :columns]


def _solve(system: Tensor) -> Tensor:
    """(A + ridge)⁻¹ b from [A | b] (..., n, n + 1), by elimination: a CUDA graph cannot hold every solver."""
    identity = torch.eye(*system.shape[-2:], dtype=system.dtype, device=system.device)
    system = system + RIDGE * identity
    for i in range(len(identity)):
        pivot = system[..., i, None, :] / system[..., i, None, i, None]
        system = system - (system[..., i] - identity[:, i])[..., None] * pivot
    return system[..., -1]
