"""Finding each shot's pose, together with the image and the coil maps.

Gauss-Newton steps lower ‖y − E(θ) x‖² + λ ‖L⁻¹ (x − p)‖². Where coils and neighbouring lines overdetermine x,
the data alone tell the poses. Elsewhere the scout p does, which is the prior, or zero without one.
"""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from lggs_core.espirit import CALIBRATION_SIZE
from lggs_core.fourier import resize
from lggs_core.motion.model import Estimate, Model
from lggs_core.motion.pose_step import PoseStep
from lggs_core.motion.poses import relative_to
from lggs_core.motion.scout import expected_mismatch, matched
from lggs_core.motion.slab import Slab

LEVELS = {
    2: ((32, 32, 0.1), (32, 64, 0.01), (64, 64, 0.01), (128, 64, 0.003)),
    3: ((24, 16, 0.1), (32, 32, 0.01), (64, 32, 0.01)),
}
"""For two and three dimensions: lines along each phase direction, samples of a readout, and the scout's λ.
The first level finds large moves. The last is for shots that miss the centre."""

DAMPING = 1e-3
N_STEPS, MOST_ROUNDS = 10, 5

SETTLED = 0.1
"""Millimetres or degrees, from one round to the next."""

MAP_ERROR = 0.03
"""Of a line's amplitude: what coil maps get wrong even if the head is still."""

LEAST_WEIGHT = 0.05
"""So that `ImageCheck` still sees a gross fault in a shot."""


def estimate_motion(slab: Slab, start: Estimate, scout: Tensor | None) -> Estimate:
    """`scout` has the slab's shape. The central shot gets the pose zero."""
    estimate, (coarsest, *levels) = start, LEVELS[len(slab.shape)]
    if start.poses.any():  # coil maps from the moved lines would lead even a good start astray
        estimate = _still_block(slab, _still_block(slab, start))
    else:
        estimate = replace(_settled(slab, coarsest, start, start, scout), weights=start.weights)
    if slab.has_central_shots:  # the data alone then tell better than a scout from another day
        levels, scout = levels[:-1], None
    for level in levels:
        estimate = _settled(slab, level, estimate, start, scout)
    return _still_block(slab, replace(estimate, poses=relative_to(estimate.poses, slab.central_shot)))


def _settled(
    slab: Slab, level: tuple[int, int, float], estimate: Estimate, start: Estimate, scout: Tensor | None
) -> Estimate:
    coarse = slab.cropped(*level[:2])
    for _ in range(MOST_ROUNDS):
        before = relative_to(estimate.poses, slab.central_shot)
        estimate = _improved(coarse, estimate, start.poses, scout, level[2])
        if not slab.has_central_shots:  # else leaving out single lines could explain any fault away
            estimate = replace(estimate, weights=start.weights)
        if (relative_to(estimate.poses, slab.central_shot) - before).square().mean().sqrt() < SETTLED:
            break
    return estimate


def _still_block(slab: Slab, estimate: Estimate) -> Estimate:
    """With the calibration block that its poses give."""
    coarse = slab.cropped(CALIBRATION_SIZE, CALIBRATION_SIZE)
    model = Model(coarse, estimate)
    image = model.solve(coarse.lines, DAMPING, N_STEPS)
    return _recalibrated(estimate, model, image, coarse.lines - model.operator.forward(image))


def first_move(slab: Slab, still: Estimate) -> float:
    """The largest shift or turn that one quick step finds, in millimetres or degrees."""
    poses = _improved(slab.cropped(*LEVELS[len(slab.shape)][0][:2]), still, still.poses, None, DAMPING).poses
    return float(relative_to(poses, slab.central_shot).abs().max())


def _improved(
    slab: Slab, estimate: Estimate, expected: Tensor, scout: Tensor | None, trust: float
) -> Estimate:
    """One Gauss-Newton step. Where the data say little, the poses keep the course of those `expected`."""
    model = Model(slab, estimate)
    image = model.solve(slab.lines, DAMPING, N_STEPS)
    variance = (slab.lines - model.operator.forward(image)).abs().square().mean().clamp_min(0.1)
    start, solve = torch.zeros_like(image), partial(model.solve, slab.lines, DAMPING)
    if scout is not None:
        start = matched(scout, image)
        spectrum = (expected_mismatch(start[0]) * trust**0.5).clamp_max(1)
        solve = partial(model.solve, slab.lines - model.operator.forward(start), trust, spectrum=spectrum)
        image = start + solve(N_STEPS // 2)
    step = PoseStep(model, image, estimate.poses - expected, variance)
    image = start + solve(N_STEPS, rest=step.rest)
    residual = slab.lines - model.operator.forward(image)
    poses, residual = estimate.poses + step.change(residual), step.rest(residual)
    estimate = replace(estimate, poses=poses, weights=_weights(slab, residual, len(poses)))
    return _recalibrated(estimate, model, image, residual)


def _weights(slab: Slab, residual: Tensor, n_shots: int) -> Tensor:
    """(shot,): a shot that fits far worse than the others, as after a move through the slice, counts less."""
    signal = slab.lines.abs().square().sum((1, 2))
    expected = slab.lines.shape[1] * slab.echo.sum() + MAP_ERROR**2 * signal
    ratios = residual.abs().square().sum((1, 2)) / expected
    by_shot = slab.shot.bincount(ratios, n_shots) / slab.shot.bincount(minlength=n_shots).clamp_min(1)
    return (1.5 * by_shot.median().clamp_min(1) / by_shot).square().clamp(LEAST_WEIGHT, 1)


def _recalibrated(estimate: Estimate, model: Model, image: Tensor, residual: Tensor) -> Estimate:
    if estimate.own_block is None:
        return estimate
    samples, mask = model.on_grid(image, residual, model.slab.steps())
    kspace = samples.new_zeros(len(samples), *mask.shape)
    kspace[:, mask] = samples
    extents = (len(index.unique()) for index in mask.nonzero().T)
    return replace(estimate, acs=resize(kspace, tuple(map(min, estimate.own_block, extents))))
