"""Rigid motions as (4, 4) matrices on LPS millimetres."""

from itertools import permutations, product

import numpy as np
from numpy.typing import ArrayLike

from lggs_core.geometry import Grid


def translation(shift_mm: ArrayLike) -> np.ndarray:
    """(..., 3) to (..., 4, 4)."""
    shift_mm = np.asarray(shift_mm)
    transform = np.tile(np.eye(4), (*shift_mm.shape[:-1], 1, 1))
    transform[..., :3, 3] = shift_mm
    return transform


def rotation(turn_rad: ArrayLike, centre_mm: ArrayLike = (0, 0, 0)) -> np.ndarray:
    """(..., 4, 4): Rodrigues' rotation about `centre_mm`; `turn_rad` (..., 3) is the axis times the angle."""
    turn_rad = np.asarray(turn_rad)
    cross = np.cross(np.eye(3), turn_rad[..., None, :])
    half_turns = np.linalg.norm(turn_rad, axis=-1)[..., None, None] / np.pi
    transform = translation(np.zeros(turn_rad.shape))
    transform[..., :3, :3] += np.sinc(half_turns) * cross + np.sinc(half_turns / 2) ** 2 / 2 * cross @ cross
    return translation(centre_mm) @ transform @ translation(np.negative(centre_mm))


def angle_deg(transform: np.ndarray) -> float:
    return float(np.degrees(np.arccos(np.clip((np.trace(transform[:3, :3]) - 1) / 2, -1, 1))))


def apply(transform: np.ndarray, points_mm: np.ndarray) -> np.ndarray:
    return points_mm @ transform[:3, :3].T + transform[:3, 3]


def aligned_grids(prior: Grid, scan: Grid) -> np.ndarray:
    """The smallest rotation that makes the grids parallel, with voxel N//2 on voxel N//2. Never a mirror."""
    prior_axes, scan_axes = _orthonormal(prior.directions), _orthonormal(scan.directions)
    turns = (
        prior_axes[list(order)].T * signs @ scan_axes
        for order, signs in product(permutations(range(3)), product((1, -1), repeat=3))
    )
    transform = translation(prior.centre_mm)
    transform[:3, :3] = max((turn for turn in turns if np.linalg.det(turn) > 0), key=np.trace)
    return transform @ translation(-scan.centre_mm)


def _orthonormal(directions: np.ndarray) -> np.ndarray:
    """Headers are rounded, and a stack of slices can be sheared."""
    left, _, right = np.linalg.svd(directions)
    return left @ right
