from functools import partial

import numpy as np
import pytest
import torch

from lggs_core.geometry import Grid
from lggs_core.registration import SAME_HEAD, match_score, register, resample
from lggs_core.registration.transforms import apply
from lggs_core.volume import Volume
from tests.lggs_core.registration.heads import axial, head, low_res, motion, positions, unwarping

SLAB = axial((8, 72, 84))
TURNED = motion((3, -4, 5), (6, -3, 8))
RAW, CORRECTED = head(axial(), seed=1), head(axial(), seed=1, warp=unwarping)


def miss_mm(alignment, scan, warp):
    """The root mean square distance between each point of the head and the one that is laid over it."""
    points = positions(scan.grid)[scan.data.abs() > 0.5].numpy()
    moved = points + alignment.deformation(points) if alignment.deformation else points
    in_prior = torch.tensor(apply(alignment.transform, moved)).float()
    return np.sqrt(np.square((in_prior + warp(in_prior)).numpy() - apply(TURNED, points)).sum(1).mean())


@pytest.mark.parametrize(
    ("grid", "in_plane", "is_3d"),
    [
        (SLAB, False, False),
        (SLAB, True, False),
        (Grid.centred((56, 72, 64), np.diag([3, 3, 2.5])), False, True),
    ],
)
def test_a_scanners_distortion_correction_is_undone(grid, in_plane, is_3d):
    warp, scan = partial(unwarping, in_plane=in_plane), head(grid, TURNED)
    prior, image = head(axial(), seed=1, warp=warp), low_res(scan, is_3d=is_3d)
    alignment, rigid_miss_mm = (
        register(prior, image),
        miss_mm(register(prior, image, deformable=False), scan, warp),
    )
    assert miss_mm(alignment, scan, warp) < 0.4 * rigid_miss_mm
    assert alignment.deformation_mm == pytest.approx(rigid_miss_mm, rel=0.3)
    assert match_score(prior, image, alignment) > 0.9


def test_a_prior_that_fits_is_not_bent():
    assert register(RAW, low_res(head(SLAB, TURNED))).deformation_mm < 0.1


@pytest.mark.slow
def test_a_lesion_that_grew_is_not_absorbed():
    def sick(volume, distance_mm, radius_mm):
        return Volume(volume.data * (1 + torch.sigmoid(2 * (radius_mm - distance_mm))), volume.grid)

    centre, points = torch.tensor([30, 30, 8]), positions(axial())
    prior = sick(CORRECTED, (points + unwarping(points) - centre).norm(dim=-1), 8)
    distance_mm, well = (positions(SLAB, TURNED) - centre).norm(dim=-1), head(SLAB, TURNED)
    same, grown = (register(prior, low_res(sick(well, distance_mm, radius_mm))) for radius_mm in (8, 13))
    before, after = (
        resample(prior, SLAB, each.transform, each.deformation)[0].abs() for each in (same, grown)
    )
    assert abs((after - before)[(distance_mm > 8) & (distance_mm < 13)].mean()) < 0.02


@pytest.mark.parametrize("person", [1, 2, 3])
@pytest.mark.parametrize("grid", [SLAB, axial((1, 72, 84))])
def test_a_stranger_does_not_fit(grid, person):
    scan = low_res(head(grid, TURNED, person=person), n_acs=12)
    assert match_score(CORRECTED, scan, register(CORRECTED, scan)) < SAME_HEAD
