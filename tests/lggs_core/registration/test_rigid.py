import numpy as np
import pytest
import torch

from lggs_core.geometry import Grid
from lggs_core.registration import SAME_HEAD, match_score, register
from lggs_core.volume import Volume
from tests.lggs_core.registration.heads import STILL, axial, head, low_res, miss, motion, reoriented

PRIOR = head(axial(), seed=1)
SLAB, SLICE = axial((8, 72, 84)), axial((1, 72, 84))
TURNED = motion((8, -6, 11), (14, -9, 17))


def assert_recovered(prior, scan, truth, tolerance=0.3):
    alignment = register(prior, scan)
    assert max(miss(alignment.transform, truth, scan.volume.grid)) < tolerance
    return alignment


@pytest.mark.parametrize("grid", [axial((30, 80, 96), (4, 2.5, 2.2)), SLAB, SLICE])
def test_a_known_motion_is_recovered(grid):
    alignment = assert_recovered(PRIOR, low_res(head(grid, TURNED)), TURNED)
    assert alignment.rotation_deg == pytest.approx(np.linalg.norm([8, -6, 11]), abs=0.3)
    assert alignment.shift_mm == pytest.approx(np.linalg.norm([14, -9, 17]), abs=0.3)
    assert alignment.coverage > 0.98


def test_a_sagittal_3d_scan_finds_an_axial_prior():
    grid = Grid.centred((56, 72, 64), np.diag([3, 3, 2.5]))
    assert_recovered(PRIOR, low_res(head(grid, TURNED), is_3d=True), TURNED)


def test_the_prior_may_have_any_axis_order_handedness_and_scale():
    prior = reoriented(Volume(1e-7 * PRIOR.data.abs(), PRIOR.grid))
    assert_recovered(prior, low_res(head(SLAB, TURNED)), TURNED)


def test_a_table_shift_of_100_mm():
    grid, truth = axial(SLAB.shape, centre_mm=(0, 0, 120)), motion((0, 2, 4), (0, 0, -100))
    assert_recovered(PRIOR, low_res(head(grid, truth)), truth)


def test_slices_angled_to_a_strongly_turned_head():
    truth = motion((0, 0, 40))
    grid = Grid(SLAB.shape, np.linalg.inv(truth) @ SLAB.affine)
    assert_recovered(PRIOR, low_res(head(grid, truth)), truth)


def test_strongly_angled_slices_through_a_head_that_lay_still():
    grid = Grid(SLAB.shape, motion((40, 0, 0)) @ SLAB.affine)
    assert_recovered(PRIOR, low_res(head(grid)), STILL)


def test_a_slab_covers_part_of_a_whole_head():
    alignment = assert_recovered(head(SLAB, seed=1), low_res(head(axial(), TURNED)), TURNED)
    assert 0.25 < alignment.coverage < 0.45


def test_a_single_slice_is_found_in_a_whole_head():
    assert_recovered(head(SLICE, seed=1), low_res(head(axial(), TURNED)), TURNED, tolerance=1)


def test_two_single_slices_move_only_in_their_plane():
    truth = motion((0, 0, 9), (7, -5, 0))
    alignment = assert_recovered(head(SLICE, seed=1), low_res(head(SLICE, truth)), truth)
    np.testing.assert_allclose(alignment.transform[2], [0, 0, 1, 0], atol=1e-4)


def test_the_result_is_rigid_and_the_same_every_time():
    scan = low_res(head(SLAB, TURNED))
    first, second = register(PRIOR, scan).transform, register(PRIOR, scan).transform
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first[:3, :3] @ first[:3, :3].T, np.eye(3), atol=1e-9)
    assert np.linalg.det(first) > 0


@pytest.mark.parametrize("fill", [0, 1, torch.nan])
@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 9, 10)])
def test_an_image_of_nothing_is_refused_without_an_error(shape, fill):
    blank, real = Volume(torch.full(shape, float(fill)), axial(shape)), head(SLICE)
    for prior, scan in ((blank, low_res(real)), (real, low_res(blank))):
        alignment = register(prior, scan)
        assert np.isfinite(alignment.transform).all()
        assert match_score(prior, scan, alignment) < SAME_HEAD
