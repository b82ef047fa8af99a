"""Slices the way up that readers expect."""

import numpy as np

from lggs_core.geometry import Grid

_VIEWS = np.array([[[0, 0, -1], [0, 1, 0]], [[0, 0, -1], [1, 0, 0]], [[0, 1, 0], [1, 0, 0]]])
"""(sagittal, coronal, axial; down, right; LPS): how radiologists expect a slice on the screen."""


def upright(image: np.ndarray, grid: Grid) -> tuple[np.ndarray, Grid]:
    """The same voxels at the same places, ordered so that no viewer shows them turned or mirrored."""
    down, right = _VIEWS[np.abs(slice_normal(grid)).argmax()]
    if abs(grid.directions[1] @ right) > abs(grid.directions[2] @ right):
        image = image.swapaxes(1, 2)
        grid = Grid(image.shape, grid.affine[:, [0, 2, 1, 3]])
    for axis, wanted in enumerate([np.cross(right, down), down, right]):
        if grid.steps_mm[axis] @ wanted < 0:
            flip = np.eye(4)
            flip[axis, [axis, 3]] = -1, image.shape[axis] - 1
            image, grid = np.flip(image, axis), Grid(image.shape, grid.affine @ flip)
    return image, grid


def slice_normal(grid: Grid) -> np.ndarray:
    return np.cross(grid.directions[2], grid.directions[1])


def side(direction: np.ndarray) -> str:
    """The letter of the patient's side that an LPS direction points to."""
    axis = np.abs(direction).argmax()
    return ("LPS" if direction[axis] > 0 else "RAI")[axis]
