import numpy as np
import pytest
import torch

from lggs_core.geometry import Grid
from lggs_core.regrid import join_slabs, to_recon_grid
from lggs_core.volume import Volume
from tests.raw_scans import LEFT_HANDED

DIRECTIONS = np.array(LEFT_HANDED)


def grid(shape, fov_mm, centre_mm=(0, 0, 0)):
    return Grid.centred(shape, DIRECTIONS * np.divide(fov_mm, shape)[:, None], centre_mm)


def ball(on):
    at = on.position_mm(np.moveaxis(np.indices(on.shape), 0, -1))
    return torch.from_numpy(np.exp(-np.square(at - (6, -9, 4)).sum(-1) / 200 + 0.02j * at[..., 0])).cfloat()


@pytest.mark.parametrize(
    ("shape", "fov_mm"),
    [
        ((30, 33, 40), (120, 132, 120)),
        ((21, 20, 32), (84, 80, 96)),
        ((60, 66, 81), (120, 132, 120)),
        ((37, 41, 29), (100.3, 77.7, 110.1)),
        ((40, 33, 90), (160, 132, 250)),
    ],
    ids=["same", "crop", "interpolate", "no whole ratio", "larger view"],
)
def test_a_ball_keeps_its_place_shape_and_intensity(shape, fov_mm):
    encoded, recon = grid((30, 33, 40), (120, 132, 120)), grid(shape, fov_mm)
    torch.testing.assert_close(to_recon_grid(ball(encoded), encoded, recon), ball(recon), atol=1e-4, rtol=0)


def test_a_coarser_grid_does_not_alias():
    stripes = torch.exp(2j * torch.pi * 0.375 * torch.arange(16)).expand(1, 1, 16)
    assert (
        to_recon_grid(stripes, grid((1, 1, 16), (1, 1, 16)), grid((1, 1, 8), (1, 1, 16))).abs().max() < 1e-5
    )


def slab(value, height_mm, depth=6, sideways_mm=0):
    centre_mm = height_mm * DIRECTIONS[0] + sideways_mm * DIRECTIONS[1]
    return Volume(torch.full((depth, 3, 4), value), grid((depth, 3, 4), (2 * depth, 3, 4), centre_mm))


def test_slabs_join_with_each_overlap_from_the_nearer_one():
    joined = join_slabs([slab(2, 8), slab(3, 20), slab(1, 0)])
    assert joined.data[:, 0, 0].tolist() == [1] * 5 + [2] * 5 + [3] * 6
    assert joined.grid.shape == (16, 3, 4)
    np.testing.assert_allclose(joined.grid.affine, slab(1, 0).grid.affine, atol=1e-9)


@pytest.mark.parametrize(
    "other",
    [
        slab(2, 14),
        slab(2, 9),
        slab(2, 8, sideways_mm=1),
        slab(2, 0),
        Volume(torch.zeros(6, 3, 4), grid((6, 3, 4), (18, 3, 4), 15 * DIRECTIONS[0])),
        Volume(torch.zeros(6, 3, 4), Grid.centred((6, 3, 4), np.diag([2, 1, 1]), 8 * DIRECTIONS[0])),
    ],
    ids=["gap", "off the lattice", "sideways", "hidden", "other spacing", "turned"],
)
def test_other_slabs_stay_apart(other):
    assert join_slabs([slab(1, 0), other]) is None
