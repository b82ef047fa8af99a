"""Whether a grid that a file states can be that of an MR image.

Reading takes memory by the voxel and registration by the millimetre, so both are checked before either.
"""

import math

import numpy as np

from lggs_core.errors import LggsError
from lggs_core.geometry import Grid

MAX_VOXELS = 512**3
MAX_EXTENT_MM = 700
"""More than any scanner's field of view."""

FINEST_SIDE_MM = (0.05, 20)
"""The range of a voxel's shortest side. It spans under a factor of 1000, so only one unit of length fits."""


def has_plausible_voxels(grid: Grid) -> bool:
    return bool(FINEST_SIDE_MM[0] <= grid.spacing_mm.min() <= FINEST_SIDE_MM[1])


def check_plausible(grid: Grid) -> None:
    if not 0 < math.prod(grid.shape) <= MAX_VOXELS:
        shape = "×".join(map(str, grid.shape[::-1]))
        raise LggsError(f"it states {shape} voxels, and from 1 to {MAX_VOXELS:,} can be read")
    volume_mm3 = abs(np.linalg.det(grid.steps_mm)) if np.isfinite(grid.affine).all() else 0
    if not volume_mm3 > 0.1 * grid.spacing_mm.prod():
        raise LggsError("its axes do not span a volume")
    extent_mm = grid.spacing_mm * grid.shape
    if not has_plausible_voxels(grid) or extent_mm.max() > MAX_EXTENT_MM:
        voxel, whole = ("×".join(f"{mm:.3g}" for mm in each[::-1]) for each in (grid.spacing_mm, extent_mm))
        raise LggsError(f"its voxels of {voxel} mm span {whole} mm, unlike any MR image: check its units")
