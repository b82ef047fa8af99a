"""Gauss-Newton descent in six degrees of freedom, on sampled points and from many starts at once."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lggs_core.geometry import Grid
from lggs_core.registration.transforms import rotation, translation
from lggs_core.registration.views import View

OUTLIER = 0.7
"""The difference in texture at which a point counts half, so that a lesion or a moved jaw pulls little."""

LEVER_MM = 60.0
"""A typical distance from the centre. It puts rotations and shifts in the same unit."""

N_STEPS = 15


class Fits(NamedTuple):
    """Where each start ended."""

    transforms: np.ndarray
    """(start, 4, 4)."""

    correlation: np.ndarray
    overlap: np.ndarray
    """(start,): the share of the points that were compared."""


def sample_points(mask: Tensor, n_points: int) -> Tensor:
    """(point, 3): the indices of at most `n_points` voxels of `mask`, the same on every call."""
    index = mask.nonzero()
    if len(index) <= n_points:
        return index
    return index[np.sort(np.random.default_rng(0).choice(len(index), n_points, replace=False))]


def descend(moving: View, fixed: View, starts: np.ndarray, n_points: int) -> Fits:
    """Minimise Σ ρ(fixed(p) − moving(T p)) over rigid T from each of `starts` (start, 4, 4); ρ is Cauchy's.

    The sum is over those of `n_points` voxels p in the head of `fixed` that land where `moving` is valid.
    """
    index = sample_points(fixed.head, n_points)
    positions_mm = fixed.grid.position_mm(index.numpy())
    centre_mm = positions_mm.mean(0)
    arms = torch.from_numpy(positions_mm - centre_mm).float().T  # (3, point)
    target = fixed.image[*index.T]
    fields = with_slopes(moving)

    transforms = starts
    for _ in range(N_STEPS):
        sampled = sample(fields, moving.grid, transforms @ translation(centre_mm), arms)
        value, inside = sampled[:, 0], sampled[:, 1]
        gradient = torch.from_numpy(transforms[:, :3, :3]).float().mT @ sampled[:, 2:]
        jacobian = torch.cat([torch.linalg.cross(arms[None] / LEVER_MM, gradient, dim=1), gradient], dim=1)
        residual = target - value
        weighted = jacobian * (inside / (1 + (residual / OUTLIER).square()))[:, None]
        step = _solve((weighted @ jacobian.mT).double().numpy(), (weighted @ residual[..., None]).numpy())
        transforms = transforms @ translation(step[:, 3:]) @ rotation(step[:, :3] / LEVER_MM, centre_mm)
        if abs(step).max() < 0.005:
            break
    energy = (inside * value.square()).sum(1) * (inside * target.square()).sum(1)
    correlation = (inside * value * target).sum(1) / energy.sqrt().clamp(min=1e-6)
    return Fits(transforms, correlation.numpy(), inside.mean(1).numpy())


def with_slopes(view: View) -> Tensor:
    """(5, z, y, x): the image, where it is valid, and its slope per millimetre along L, P and S."""
    data = view.image
    per_voxel = [torch.gradient(data, dim=i)[0] if n > 1 else data * 0 for i, n in enumerate(data.shape)]
    to_lps = torch.from_numpy(np.linalg.inv(view.grid.steps_mm)).float()
    return torch.cat([data[None], view.valid[None], torch.tensordot(to_lps, torch.stack(per_voxel), dims=1)])


def sample(fields: Tensor, grid: Grid, transforms: np.ndarray, points_mm: Tensor) -> Tensor:
    """(start, field, point): `fields` (field, z, y, x) at the transformed points (3, point), trilinearly."""
    to_index = (translation(0.5 * np.ones(3)) @ np.linalg.inv(grid.affine) @ transforms)[:, :3]
    to_unit = torch.from_numpy(2 * to_index / np.array(grid.shape)[:, None]).float().flip(1)
    unit = (to_unit[..., :3] @ points_mm + to_unit[..., 3:] - 1).mT
    return F.grid_sample(fields[None], unit[None, None], align_corners=False)[0, :, 0].transpose(0, 1)


def _solve(hessian: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """(start, 6). The damping keeps still what the images say nothing about, such as a lone slice's tilt."""
    damping = 1e-3 * np.trace(hessian, axis1=1, axis2=2)[:, None, None] + 1e-9
    return np.linalg.solve(hessian + damping * np.eye(6), slope)[..., 0]
