"""Whether a registered prior shows the same head as the scan, in the same contrast.

All heads share an outline and ventricles, so plain correlation is high for strangers too. What is
individual is the folding of the cortex, and the scan resolves that along its readout.
"""

import numpy as np
import torch
from torch import Tensor

from lggs_core.geometry import Grid
from lggs_core.registration.alignment import Alignment, register
from lggs_core.registration.texture import FAINTEST, blur, texture
from lggs_core.registration.views import FINE_MM, View, magnitude, prior_view, scan_view, voxels_per_cell
from lggs_core.volume import LowResImage, Volume

SAME_HEAD = 0.68
"""The score from which a prior may guide. docs/registration.md has the error rates on both sides."""

BEYOND_MIRRORS = 0.9
"""A head is nearly symmetric, so below this score its mirror image has to be ruled out by trying it."""

MIRROR_MARGIN = 0.02
"""A symmetric object ties with its mirror image, which must win by this much."""

SCALP_MM = 12.0
FOLD_MM = 2.0
"""The width of the Gaussians that pass the folds. Finer detail is mostly noise or aliasing."""

STREAK_MM = 5.0
"""What stays level for longer across the readout, like the midline or the skull's base, every head has."""

ENOUGH_CELLS = 100
"""With fewer resolution cells to compare, a search in six dimensions finds a match by chance."""

FLAT = 0.02
"""The median contrast below which an object has no inner structure. A brain has several times more."""


def match_score(prior: Volume, scan: LowResImage, alignment: Alignment) -> float:
    """Between -1 and 1; `SAME_HEAD` or more for the same head, well aligned, in the same contrast.

    If the prior's mirror image fits better, the score is negative: the amount by which the prior loses.
    """
    prior, image = magnitude(prior, FINE_MM), magnitude(scan.volume, FINE_MM)
    score = _agreement(prior, image, scan, alignment)
    if SAME_HEAD <= score < BEYOND_MIRRORS:
        mirror = _mirrored(prior)
        lead = score - _agreement(mirror, image, scan, register(mirror, scan))
        if lead < -MIRROR_MARGIN:
            return lead
    return score


def _agreement(prior: Volume, image: Volume, scan: LowResImage, alignment: Alignment) -> float:
    """The correlation of the folds, discounted when there are few of them."""
    grid = image.grid
    view, seen = scan_view(image), prior_view(prior, scan, grid, alignment.transform, alignment.deformation)
    inside = _interior(view) & seen.valid
    if not inside.any():
        return 0.0
    if _contrast(view, inside) < min(FLAT, 2 * _contrast(seen, inside)) and _is_flat(prior):
        # A uniform phantom has only its outline to be known by.
        first, second = (texture(v.image, grid, 8)[seen.valid] for v in (view, seen))
    else:
        first, second = (_folds(v)[inside] for v in (view, seen))
    correlation = float(first @ second / (first.norm() * second.norm()).clamp(min=1e-6))
    n_cells = int(inside.count_nonzero()) / voxels_per_cell(grid, scan)
    return correlation * min(1.0, n_cells / ENOUGH_CELLS) ** 0.5


def _interior(view: View) -> Tensor:
    """(z, y, x), bool: what lies deeper than `SCALP_MM` within each slice, dark ventricles included."""
    enclosed = torch.ones_like(view.valid)
    for axis in (1, 2):
        count = view.head.cumsum(axis, dtype=torch.int16)
        enclosed &= (count > 0) & (count < count.narrow(axis, -1, 1))
    return blur(enclosed.float(), view.grid, SCALP_MM / 2) > 0.977  # two standard deviations


def _folds(view: View) -> Tensor:
    """(z, y, x): the texture of a fold's size along the readout, without streaks."""
    smooth = blur(view.image, view.grid, FOLD_MM, axes=[2])
    unstreaked = smooth - blur(smooth, view.grid, STREAK_MM, axes=[1])
    return texture(unstreaked, view.grid, FOLD_MM, axes=[2], floor=FAINTEST)


def _contrast(view: View, inside: Tensor) -> float:
    """The median departure from the local mean, relative to it."""
    return float((view.image / blur(view.image, view.grid, 4) - 1)[inside].abs().nanmedian())


def _is_flat(volume: Volume) -> bool:
    view = scan_view(volume)
    return _contrast(view, _interior(view)) < FLAT


def _mirrored(volume: Volume) -> Volume:
    """Left and right exchanged about the volume's centre."""
    flip = np.diag([-1.0, 1, 1, 1])
    flip[0, 3] = 2 * volume.grid.centre_mm[0]
    return Volume(volume.data, Grid(volume.grid.shape, flip @ volume.grid.affine))
