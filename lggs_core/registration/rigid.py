"""Rigid registration: search for the shift, descend from the best candidates, and polish the winner."""

import numpy as np
import torch

from lggs_core.registration.alignment import Alignment
from lggs_core.registration.refinement import Fits, descend, sample_points
from lggs_core.registration.search import best_shifts, trust
from lggs_core.registration.texture import blur, texture
from lggs_core.registration.transforms import aligned_grids, rotation, translation
from lggs_core.registration.views import (
    FINE_MM,
    View,
    coarsened,
    enclosing,
    magnitude,
    padded,
    prior_view,
    scan_view,
)
from lggs_core.volume import LowResImage, Volume

COARSE_MM = 6.0
N_PEAKS = 4
TURN_RAD = np.radians(10)
"""Each peak of the search is also tried turned this far, both ways about each axis."""


def register(prior: Volume, scan: LowResImage) -> Alignment:
    """The rigid motion that best lays `prior` over `scan`. Whether that is good, `match_score` says."""
    image = magnitude(scan.volume)
    transform = best_motion(magnitude(prior, FINE_MM), coarsened(image, FINE_MM), scan)
    return Alignment.of(transform, prior.grid, scan_view(image))


def best_motion(prior: Volume, image: Volume, scan: LowResImage) -> np.ndarray:
    """(4, 4), from the magnitudes at `FINE_MM` of the prior and of the scan (`image`)."""
    coarse_prior, coarse_image = coarsened(prior, COARSE_MM / 2), coarsened(image, COARSE_MM)
    if not (scan_view(coarse_image).head.any() and scan_view(coarse_prior).head.any()):
        return np.eye(4)
    starts, axes = [aligned_grids(prior.grid, image.grid), np.eye(4)], image.grid.directions
    if 1 in prior.grid.shape and 1 in image.grid.shape:  # two lone slices cannot show a tilt
        starts, axes = starts[:1], axes[[image.grid.shape.index(1)]]
    turns_rad = TURN_RAD * np.concatenate([np.zeros((1, 3)), axes, -axes])

    found = [_explore(coarse_prior, scan_view(coarse_image), scan, start, turns_rad) for start in starts]
    transforms, correlation, overlap = map(np.concatenate, zip(*found, strict=True))
    merit = correlation * trust(torch.from_numpy(overlap)).numpy()
    transform = transforms[merit.argmax()]
    for _ in range(2):  # the blur does not turn with the head, so the prior is blurred anew
        transform = _polish(prior, scan_view(image), scan, transform)
    return transform


def _explore(prior: Volume, view: View, scan: LowResImage, start: np.ndarray, turns_rad: np.ndarray) -> Fits:
    """The best whole-voxel shifts from `start`, each turned by all of `turns_rad` (turn, 3) and refined."""
    seen = prior_view(prior, scan, enclosing(prior.grid, view.grid, start), start)
    textures = _texture(seen, scale_mm=12), _texture(view, scale_mm=12)
    shifts = translation(best_shifts(seen, view, textures[0].data, textures[1].data, N_PEAKS))
    turns = rotation(turns_rad, view.grid.position_mm(view.head.nonzero().numpy()).mean(0))
    fits = _fit(prior, (seen, view), textures, (shifts[:, None] @ turns).reshape(-1, 4, 4), n_points=1000)
    return fits._replace(transforms=start @ fits.transforms)


def _polish(prior: Volume, view: View, scan: LowResImage, transform: np.ndarray) -> np.ndarray:
    is_slice = 1 in prior.grid.shape
    grid = enclosing(prior.grid, view.grid, transform) if is_slice else padded(view.grid, (3, 0, 0))
    seen = prior_view(prior, scan, grid, transform)
    textures = _texture(seen, scale_mm=5), _texture(view, scale_mm=5)
    return transform @ _fit(prior, (seen, view), textures, np.eye(4)[None], n_points=20_000).transforms[0]


def _fit(
    prior: Volume,
    views: tuple[View, View],
    textures: tuple[Volume, Volume],
    starts: np.ndarray,
    n_points: int,
) -> Fits:
    """Move the scan's points through the prior; but a lone slice has no depth, so its points move instead."""
    (seen, view), (prior_texture, scan_texture) = views, textures
    if 1 not in prior.grid.shape or not seen.head.any():
        return descend(prior_texture, seen.valid, scan_texture, sample_points(view.head, n_points), starts)
    index = sample_points(seen.head, n_points)
    fits = descend(scan_texture, view.valid, prior_texture, index, np.linalg.inv(starts))
    return fits._replace(transforms=np.linalg.inv(fits.transforms))


def _texture(view: View, scale_mm: float) -> Volume:
    smooth = blur(view.image, view.grid, view.grid.spacing_mm[1:].min() / 2)
    return Volume(texture(smooth, view.grid, scale_mm), view.grid)
