"""Rigid registration: search for the shift, descend from the best candidates, and polish the winner."""

import numpy as np
import torch

from lggs_core.registration.alignment import Alignment
from lggs_core.registration.refinement import descend, sample_points
from lggs_core.registration.search import best_shifts, trust
from lggs_core.registration.texture import blur, texture
from lggs_core.registration.transforms import aligned_grids, rotation, translation
from lggs_core.registration.views import (
    View,
    coarsened,
    enclosing,
    magnitude,
    padded,
    prior_view,
    scan_view,
)
from lggs_core.volume import Preview, Volume

COARSE_MM = 6.0
FINE_MM = 2.0
N_PEAKS = 4
TURN_RAD = np.radians(10)
TURNS_RAD = TURN_RAD * np.concatenate([np.zeros((1, 3)), np.eye(3), -np.eye(3)])


def register(prior: Volume, scan: Preview) -> Alignment:
    """The rigid motion that best lays `prior` over `scan`. Whether that is good, `match_score` says."""
    full_scan = magnitude(scan.volume)
    fine_prior, fine_scan = magnitude(prior, FINE_MM), scan_view(coarsened(full_scan, FINE_MM))
    transform = np.eye(4)
    if fine_scan.head.any():
        coarse_prior = coarsened(fine_prior, COARSE_MM / 2)
        coarse_scan = scan_view(coarsened(Volume(fine_scan.image, fine_scan.grid), COARSE_MM))
        starts = np.eye(4), aligned_grids(prior.grid, scan.volume.grid)
        found = [_explore(coarse_prior, coarse_scan, scan, start) for start in starts]
        transforms, correlation, overlap = (np.concatenate(part) for part in zip(*found, strict=True))
        merit = correlation * trust(torch.from_numpy(overlap / max(overlap.max(), 1e-6))).numpy()
        transform = transforms[merit.argmax()]
        for _ in range(2):
            transform = _polish(fine_prior, fine_scan, scan, transform)
    return Alignment.of(transform, prior.grid, scan_view(full_scan))


def _explore(prior: Volume, view: View, scan: Preview, start: np.ndarray) -> tuple:
    seen = prior_view(prior, scan, enclosing(prior.grid, view.grid, start), start)
    moving, fixed = _texture(seen, 12), _texture(view, 12)
    shifts = best_shifts(seen, view, (moving.data, fixed.data), N_PEAKS)
    index = sample_points(view.image > 0.1, 1000)
    turns = rotation(TURNS_RAD, view.grid.position_mm(index.numpy()).mean(0))
    starts = (translation(shifts)[:, None] @ turns).reshape(-1, 4, 4)
    motions, correlation, overlap = descend(moving, seen.valid, fixed, index, starts, 15)
    return start @ motions, correlation, overlap


def _polish(prior: Volume, view: View, scan: Preview, transform: np.ndarray) -> np.ndarray:
    seen = prior_view(prior, scan, padded(view.grid, (3, 0, 0)), transform)
    index = sample_points(view.head, 20_000)
    return (
        transform
        @ descend(_texture(seen, 5), seen.valid, _texture(view, 5), index, np.eye(4)[None], 15)[0][0]
    )


def _texture(view: View, scale_mm: float) -> Volume:
    smooth = blur(view.image, view.grid, 0.5 * view.grid.spacing_mm[1:].min())
    return Volume(texture(smooth, view.grid, scale_mm), view.grid)
