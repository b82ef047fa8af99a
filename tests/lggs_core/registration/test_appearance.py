import pytest
import torch

from lggs_core.normalisation import intensity_scale, normalise_prior
from lggs_core.registration.appearance import unprocessed
from lggs_core.registration.texture import blur
from lggs_core.volume import Volume
from tests.lggs_core.registration.heads import axial, head, low_res, positions

GRID = axial((6, 144, 168), (4, 1.2, 1.2))
IMAGE = head(GRID).data.abs()
EVERYWHERE = torch.ones(GRID.shape, dtype=torch.bool)


def restored(prior, now=IMAGE, valid=EVERYWHERE):
    """On the scale of `now`."""
    scan = low_res(Volume(now, GRID))
    return unprocessed(normalise_prior(prior * valid, valid, scan), valid, scan) * intensity_scale(
        scan.volume.data
    )


def error(image):
    return (image - IMAGE).norm() / IMAGE.norm()


@pytest.mark.parametrize(
    "processed",
    [IMAGE * (1.3 - positions(GRID).norm(dim=-1) / 150), 1.5 * IMAGE - 0.5 * blur(IMAGE, GRID, 1)],
)
def test_flattening_and_sharpening_are_undone(processed):
    assert error(restored(processed)) < 0.4 * error(processed)


def test_an_unprocessed_prior_stays_as_it_is_where_it_reaches():
    valid = positions(GRID)[..., 1] < 30
    assert (restored(IMAGE, valid=valid) - IMAGE * valid).norm() < 0.02 * IMAGE.norm()


def test_a_new_lesion_is_not_drawn_into_the_prior():
    lesion = (positions(GRID) - torch.tensor([30, 30, 0])).norm(dim=-1) < 10
    drawn = restored(IMAGE, now=IMAGE * (1 + 0.4 * lesion)) / restored(IMAGE) - 1
    assert drawn[lesion].mean() < 0.1 * 0.4
