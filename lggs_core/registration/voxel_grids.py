"""The paper's registration: align the voxel grids, then shift by whole voxels."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from lggs_core.registration.alignment import Alignment
from lggs_core.registration.refinement import sample_points
from lggs_core.registration.search import best_shifts
from lggs_core.registration.transforms import aligned_grids, translation
from lggs_core.registration.views import View, coarsened, enclosing, magnitude, padded, prior_view, scan_view
from lggs_core.volume import LowResImage, Volume

SEARCH_MM = 4.0
"""The voxel size of the search over all shifts; at full size it would take gigabytes for a 3D scan."""

MARGIN_MM = 12.0
"""How far the climb at full size may go from that search's result."""

NEIGHBOURS = torch.tensor(list(product((0, -1, 1), repeat=3)))


def register_voxel_grids(prior: Volume, scan: LowResImage) -> Alignment:
    """The whole-voxel shift that maximises the correlation of the low-resolution magnitudes.

    The rotation that it leaves lowers the match score, so judge identity from the alignment of `register`.
    """
    prior, image, grid = magnitude(prior), magnitude(scan.volume), scan.volume.grid
    start = aligned_grids(prior.grid, grid)

    coarse = scan_view(coarsened(image, SEARCH_MM))
    seen = prior_view(prior, scan, enclosing(prior.grid, coarse.grid, start), start)
    (shift_mm,) = best_shifts(seen, coarse, n_peaks=1)
    transform = start @ translation(np.round(shift_mm @ np.linalg.inv(grid.steps_mm)) @ grid.steps_mm)

    margin = np.ceil(MARGIN_MM / grid.spacing_mm).astype(int)
    view = scan_view(image)
    shift = _climb(prior_view(prior, scan, padded(grid, margin), transform), view, torch.from_numpy(margin))
    return Alignment.of(transform @ translation(shift @ grid.steps_mm), prior.grid, view)


def _climb(prior: View, scan: View, margin: Tensor) -> np.ndarray:
    """(3,): the nearest shift in voxels that no neighbour beats. The prior is padded by `margin`."""
    index = sample_points(scan.valid, 50_000)
    target = scan.image[*index.T].double()

    def correlation(shift: Tensor) -> float:
        at = (index + margin + shift).T
        inside = prior.valid[*at]
        if inside.sum() < 2:
            return -1
        return float(torch.stack([prior.image[*at], target])[:, inside].corrcoef()[0, 1].nan_to_num(-1))

    shift = torch.zeros(3, dtype=torch.long)
    while True:
        best = max((step for step in shift + NEIGHBOURS if (step.abs() <= margin).all()), key=correlation)
        if best.equal(shift):
            return shift.numpy()
        shift = best
