"""Rigid poses in two or three dimensions, about voxel N//2.

A pose is a vector in exponential coordinates: a shift in millimetres along each axis, (z,) y and x, and then
a turn in degrees about z (and about y and x). It takes a point of the head to where that point has moved.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache

import torch
from torch import Tensor

from lggs_core.motion.slab import axes


@cache
def generators(n_dims: int) -> Tensor:
    """(parameter, n_dims + 1, n_dims + 1): the velocity that each parameter gives a homogeneous point."""
    unit = torch.eye(n_dims + 1)
    shifts = [unit[axis].outer(unit[-1]) for axis in range(n_dims)]
    planes = [(0, 1)] if n_dims == 2 else [(1, 2), (2, 0), (0, 1)]
    turns = [(unit[b].outer(unit[a]) - unit[a].outer(unit[b])) * math.radians(1) for a, b in planes]
    return torch.stack(shifts + turns)


def matrices(poses: Tensor) -> Tensor:
    """Homogeneous, from `poses` (..., 3 or 6)."""
    return torch.linalg.matrix_exp(torch.tensordot(poses, _generators_of(poses), 1))


def relative_to(poses: Tensor, shot: int) -> Tensor:
    """`poses` (shot, parameter) of the head as it lay for `shot`, whose own pose is then zero."""
    moves, basis = matrices(poses), _generators_of(poses).flatten(1)
    step = moves @ moves[shot].inverse() - torch.eye(moves.shape[-1])
    # A head turns by far less than a radian, so the series converges at once.
    logarithm = torch.stack([(-step).matrix_power(n) / -n for n in range(1, 9)]).sum(0)
    return logarithm.flatten(1) @ basis.T / basis.square().sum(1)


def rates_of_change(slopes: Sequence[Tensor], spacing_mm: Tensor) -> Iterator[Tensor]:
    """∂f(T r)/∂θ for each parameter θ, from the `slopes` (..., *shape) of f along each axis, per voxel."""
    steps = axes(slopes[0].shape[-len(slopes) :])
    point = [*(step * mm for step, mm in zip(steps, spacing_mm, strict=True)), torch.ones(())]
    for generator in generators(len(slopes)):
        change = torch.zeros_like(slopes[0])
        for axis, source in generator.nonzero().tolist():
            change += generator[axis, source] / spacing_mm[axis] * point[source] * slopes[axis]
        yield change


def _generators_of(poses: Tensor) -> Tensor:
    return generators({3: 2, 6: 3}[poses.shape[-1]])
