"""Undoing a slab's motion.

A turn takes a shot's samples off the grid, and the network needs them on it. So a linear solve through the
moved operator carries each sample to the nearest point of the head's own k-space, at most half a step away.
No prior enters that solve, so it cannot hide a change.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from lggs_core.kspace import KSpace
from lggs_core.misfit import misfit
from lggs_core.motion.estimation import DAMPING, estimate_motion
from lggs_core.motion.model import Estimate, Model
from lggs_core.motion.slab import Slab

N_STEPS = 25


class Correction(NamedTuple):
    """K-space is in units of the noise, and the head lies as it did for the central shot."""

    planned: KSpace
    """On the lines that the sequence meant to measure."""

    measured: KSpace
    """Where the samples really lie. The planes of a 3D scan share a mask, so there a line stays whole."""

    estimate: Estimate
    misfit_left: float
    """Of the misfit that a still head leaves."""

    has_central_shots: bool


def correct(slab: Slab, still: Estimate, scout: Tensor | None, start: Tensor | None) -> Correction | None:
    """None unless motion explains the data better than the `still` estimate. `start` guesses the poses."""
    if len(still.poses) < 2:
        return None
    judged = slab.cropped(48 if slab.is_3d else 64, 24)
    estimate = estimate_motion(slab, still if start is None else replace(still, poses=start), scout)
    (energy_before, misfit_before), (energy, misfit_after) = (
        _fit(judged, each) for each in (still, estimate)
    )
    if not energy < 0.99 * energy_before:
        return None
    model = Model(slab, estimate)
    image = model.solve(slab.lines, DAMPING, N_STEPS)
    residual = slab.lines - model.operator.forward(image)
    planned, measured = slab.steps(), model.operator.steps.round().long()
    if slab.is_3d:
        measured[..., :2], measured[..., 2] = (
            measured[:, slab.shape[2] // 2, None, :2].clone(),
            planned[..., 2],
        )
    on_lines, on_points = (
        slab.as_planes(*model.on_grid(image, residual, steps)) for steps in (planned, measured)
    )
    left = misfit_after / misfit_before if misfit_before else 1
    return Correction(on_lines, on_points, estimate, left, slab.has_central_shots)


def _fit(slab: Slab, estimate: Estimate) -> tuple[float, float]:
    """The energy of the residual, and its amplitude beyond the noise as a share of the signal."""
    model = Model(slab, estimate)
    residual = slab.lines - model.operator.forward(model.solve(slab.lines, DAMPING, N_STEPS))
    is_measured = torch.atleast_2d(slab.shots >= 0)
    residual, signal = (
        torch.zeros(is_measured.shape).masked_scatter(is_measured, each.abs().square().sum((1, 2)))
        for each in (model.weights.sqrt() * residual, slab.lines)
    )
    n_samples = is_measured * slab.echo.sum()
    return float(residual.sum()), misfit(residual, signal, n_samples, slab.lines.shape[1], 0).total
