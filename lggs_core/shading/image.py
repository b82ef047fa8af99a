"""The gain from an image alone: the one that makes most pairs of nearby voxels equally bright.

Most pairs lie in one tissue, so that only shading tells them apart. Those across an edge count as outliers.
Anatomy that varies as slowly as shading is evened out too, so the gain's logarithm is only a polynomial.
"""

import numpy as np
import torch
from numpy.polynomial.chebyshev import chebvander3d

from lggs_core.geometry import Grid
from lggs_core.regrid import binned, binned_grid, binning
from lggs_core.shading.gain import fit_gain, tissue_level
from lggs_core.volume import Volume

N_VOXELS, N_PAIRS = 1_000_000, 40_000
TISSUE = 0.15
"""Of `tissue_level`, which bright fat raises."""

APART_MM, CELL_MM, HEAD_RADIUS_MM = 8.0, 10.0, 100.0
DEGREE, STIFFNESS = 4, 1e-4
TOLERANCES = np.geomspace(0.15, 0.05, 15)
"""For each step, the difference of logarithms beyond which a pair counts as two tissues."""


def gain_from_image(volume: Volume) -> Volume:
    """It is one in the median tissue, so that the image keeps its scale."""
    factors = binning(volume.grid, N_VOXELS)
    image, grid = binned(volume.data.abs().numpy(force=True), factors), binned_grid(volume.grid, factors)
    tissue = image > TISSUE * float(tissue_level(torch.from_numpy(image)))
    if not tissue.any():
        return Volume(torch.ones(grid.shape), grid)
    first, second = _pairs(tissue, grid)
    centre_mm = grid.position_mm(first.mean(0))

    def basis(grid: Grid, voxels: np.ndarray) -> np.ndarray:
        """(point, 3) to (point, term)."""
        x, y, z = (grid.position_mm(voxels) - centre_mm).T / HEAD_RADIUS_MM
        return chebvander3d(x, y, z, [DEGREE] * 3)[:, np.indices([DEGREE + 1] * 3).sum(0).ravel() <= DEGREE]

    steps = np.log(image[tuple(first.T)] / image[tuple(second.T)])
    design = basis(grid, second) - (at_first := basis(grid, first))
    terms, damping = np.zeros(design.shape[1]), STIFFNESS * len(steps) * np.eye(design.shape[1])
    for tolerance in TOLERANCES:
        weighted = design.T * np.exp(-0.5 * ((steps - design @ terms) / tolerance) ** 2)
        terms = np.linalg.solve(weighted @ design + damping, weighted @ steps)

    # The polynomial holds in tissue only, and would soar in the air.
    factors = tuple(np.ceil(CELL_MM / grid.spacing_mm).astype(int).tolist())
    cells, weights = binned_grid(grid, factors), binned(tissue, factors)
    log_gain = np.zeros_like(weights)
    log_gain[weights > 0] = basis(cells, np.argwhere(weights > 0)) @ terms - np.median(at_first @ terms)
    return fit_gain(Volume(torch.from_numpy(log_gain), cells), torch.from_numpy(weights))


def _pairs(tissue: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Voxels (pair, 3) twice, all in the tissue."""
    rng = np.random.default_rng(0)
    first = rng.choice(np.argwhere(tissue), N_PAIRS)
    second = rng.normal(first, APART_MM / grid.spacing_mm).round().astype(int)
    second = second.clip(0, np.subtract(grid.shape, 1))
    second = np.where(tissue[tuple(second.T)][:, None], second, first)  # which then says nothing
    return first, second
