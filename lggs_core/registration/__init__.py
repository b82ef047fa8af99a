"""Bringing an earlier exam onto a new scan, and checking that both show the same head."""

from lggs_core.registration.alignment import Alignment, register
from lggs_core.registration.anatomy import SAME_HEAD, match_score
from lggs_core.registration.resampling import resample
from lggs_core.registration.voxel_grids import register_voxel_grids

__all__ = ["SAME_HEAD", "Alignment", "match_score", "register", "register_voxel_grids", "resample"]
