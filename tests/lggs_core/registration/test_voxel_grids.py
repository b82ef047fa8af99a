import numpy as np
import pytest

from lggs_core.geometry import Grid
from lggs_core.registration import register_voxel_grids
from tests.lggs_core.registration.heads import axial, head, low_res, motion, reoriented

PRIOR = head(axial(), seed=1)
"""Scans that must be hit exactly have its shading too: another displaces a blurred head by about 1 mm."""


@pytest.mark.parametrize(("n_slices", "shift"), [(36, (2, -3, 5)), (7, (-6, 1, -2)), (1, (4, 0, 3))])
@pytest.mark.parametrize("prior", [PRIOR, reoriented(PRIOR)])
def test_a_known_shift_is_recovered_exactly(prior, n_slices, shift):
    grid = axial((n_slices, 75, 90))
    truth = motion(shift_mm=shift @ grid.steps_mm)
    alignment = register_voxel_grids(prior, low_res(head(grid, truth, seed=1)))
    np.testing.assert_allclose(alignment.transform, truth, atol=1e-9)


def test_the_headers_position_and_angle_are_ignored():
    upright = axial((7, 72, 84))
    pose = motion((5, -9, 3), (20, 0, 300))
    grid = Grid(upright.shape, pose @ upright.affine)
    alignment = register_voxel_grids(PRIOR, low_res(head(grid, np.linalg.inv(pose))))
    np.testing.assert_allclose(alignment.transform @ pose, np.eye(4), atol=1e-9)


def test_a_turned_head_is_only_shifted_and_by_the_scans_voxels():
    grid = axial((9, 90, 100), (3, 2, 2))
    scan = head(grid, motion((0, 0, 2), (4.3, -6.2, 9.4)), seed=1)
    alignment = register_voxel_grids(PRIOR, low_res(scan))
    np.testing.assert_allclose(alignment.transform, motion(shift_mm=(4, -6, 9)), atol=1e-9)
