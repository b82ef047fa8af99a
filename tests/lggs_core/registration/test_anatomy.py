from dataclasses import replace

import numpy as np
import pytest
import torch

from lggs_core.registration import SAME_HEAD, match_score, register
from lggs_core.registration.anatomy import MIRROR_MARGIN
from lggs_core.volume import Volume
from tests.lggs_core.registration.heads import MIRROR, axial, head, low_res, motion, positions

PRIOR = head(axial(), seed=1)
SLAB, SLICE = axial((8, 72, 84)), axial((1, 72, 84))
TURNED = motion((3, -4, 5), (6, -3, 8))


def score(prior, scan):
    return match_score(prior, scan, register(prior, scan))


@pytest.mark.parametrize(("grid", "n_acs"), [(SLAB, 12), (SLAB, 32), (SLICE, 24)])
def test_the_same_head_passes_and_a_stranger_does_not(grid, n_acs):
    assert score(PRIOR, low_res(head(grid, TURNED), n_acs)) > SAME_HEAD
    assert score(PRIOR, low_res(head(grid, TURNED, person=1), n_acs)) < SAME_HEAD


def test_a_large_new_lesion_and_a_changed_protocol_pass():
    later = head(SLAB, TURNED, contrast=0.1)
    lesion = (positions(SLAB) - torch.tensor([25, 30, 0])).norm(dim=-1) < 15
    assert score(PRIOR, low_res(Volume(later.data * (1 + lesion), SLAB))) > SAME_HEAD


def test_a_noisy_scan_of_little_contrast_passes_and_a_stranger_still_does_not():
    noise = 0.08 * torch.randn(SLAB.shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(3))
    own, other = (head(SLAB, TURNED, contrast=0.06, person=person).data + noise for person in (0, 1))
    assert score(PRIOR, low_res(Volume(own, SLAB))) > SAME_HEAD > score(PRIOR, low_res(Volume(other, SLAB)))


def test_another_contrast_is_refused():
    assert score(PRIOR, low_res(head(SLAB, TURNED, contrast=-0.2))) < SAME_HEAD


def test_a_mirrored_prior_is_refused():
    assert score(head(axial(), MIRROR, seed=1), low_res(head(SLAB, TURNED))) < SAME_HEAD


def test_a_nearly_symmetric_mirrored_prior_loses_to_its_own_mirror_image():
    scan = low_res(head(SLAB, TURNED, symmetry=0.85))
    assert score(head(axial(), symmetry=0.85, seed=1), scan) > SAME_HEAD
    assert score(head(axial(), MIRROR, symmetry=0.85, seed=1), scan) < -MIRROR_MARGIN


@pytest.mark.parametrize(
    "error", [motion(shift_mm=(0, 4, 0)), motion((0, 0, 10)), motion(shift_mm=(0, 0, 400))]
)
def test_a_failed_registration_is_refused(error):
    scan = low_res(head(SLAB, TURNED))
    alignment = replace(register(PRIOR, scan), transform=TURNED @ error)
    assert match_score(PRIOR, scan, alignment) < SAME_HEAD


def test_a_perfect_match_of_a_small_patch_is_too_little_evidence():
    scan = low_res(head(SLICE))
    alignment = replace(register(PRIOR, scan), transform=np.eye(4))
    assert 0 < match_score(head(axial((1, 12, 14))), scan, alignment) < SAME_HEAD


def bottle(radii_mm, seed):
    inside = torch.sigmoid(40 * (1 - (positions(SLICE) / torch.tensor(radii_mm)).norm(dim=-1)))
    return Volume(
        inside + 0.02 * torch.randn(SLICE.shape, generator=torch.Generator().manual_seed(seed)), SLICE
    )


def test_a_uniform_phantom_is_known_by_its_outline():
    prior = bottle((70.0, 88, 62), seed=1)
    assert score(prior, low_res(bottle((70.0, 88, 62), seed=2))) > SAME_HEAD
    assert score(prior, low_res(bottle((55.0, 70, 62), seed=2))) < SAME_HEAD
    assert score(prior, low_res(head(SLICE))) < SAME_HEAD
    assert score(head(SLICE), low_res(prior)) < SAME_HEAD
