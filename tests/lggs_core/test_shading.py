import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from lggs_core.geometry import Grid
from lggs_core.shading.gain import MOST_GAIN, fit_gain, with_gain
from lggs_core.shading.image import gain_from_image
from lggs_core.simulation.head import LESION_AT_MM, Head
from lggs_core.volume import Volume

COARSE = Grid.centred((30, 32, 34), np.diag([15.0, 14, 13]), (10, -20, 5))


def positions(grid):
    return torch.from_numpy(grid.position_mm(np.moveaxis(np.indices(grid.shape), 0, -1))).float()


def on(grid, gain):
    return with_gain(Volume(torch.ones(grid.shape), grid), gain).data


def fitted(log_gain):
    """Through a ball of tissue at the isocentre."""
    at = positions(COARSE)
    return fit_gain(Volume(log_gain(at), COARSE), (at.norm(dim=-1) < 90).float())


def test_a_slope_reaches_an_oblique_left_handed_grid_unflattened():
    slope = torch.tensor([0.004, -0.002, 0.001])
    steps_mm = Rotation.from_rotvec([0.3, -0.5, 0.8]).as_matrix() * [[-9], [6], [5]]
    grid = Grid.centred((9, 16, 21), steps_mm, (8, -5, 3))
    gain = on(grid, fitted(lambda at: at @ slope))
    assert gain.numpy() == pytest.approx((positions(grid) @ slope).exp().numpy(), rel=0.01)


def test_the_gain_is_bounded_and_leaves_distant_air_alone():
    gain = fitted(lambda at: at[..., 0])
    assert 1 / MOST_GAIN <= gain.data.min() < 0.4 < 2.5 < gain.data.max() <= MOST_GAIN
    assert gain.data[positions(gain.grid).norm(dim=-1) > 220].numpy() == pytest.approx(1, abs=0.01)


def test_little_of_one_wrong_voxel_reaches_the_gain():
    gain = fitted(lambda at: (at.norm(dim=-1) == at.norm(dim=-1).min()).float())
    assert gain.data.log().abs().max() < 0.15


@pytest.mark.slow
def test_the_image_gives_up_its_shading_but_not_a_large_lesion():
    grid = Grid.centred((5, 72, 60), np.diag([8.0, 3, 3])[:, ::-1])
    at, head = positions(grid), Head().sample(grid).data
    shading, brain = (0.005 * at[..., 0] - 0.003 * at[..., 1]).exp(), head > 0.5
    gain = on(grid, gain_from_image(Volume(head * shading, grid)))
    assert (gain * shading)[brain].log().std() < 0.5 * shading[brain].log().std()
    lesion = (at - torch.tensor(LESION_AT_MM)).norm(dim=-1) < 15
    with_lesion = on(grid, gain_from_image(Volume(head * shading * (1 + 0.3 * lesion), grid)))
    assert (with_lesion / gain)[lesion].mean() > 0.97


def test_an_empty_image_gets_no_gain():
    assert (gain_from_image(Volume(torch.zeros(COARSE.shape), COARSE)).data == 1).all()
