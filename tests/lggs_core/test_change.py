"""What a subtraction shows, and what it keeps quiet about."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from lggs_core.change import HATCH, compare
from lggs_core.simulation.head import Head, axial_grid

GRID = axial_grid(3, pixel_mm=1.3)
MIDDLE = Head().distance_to_lesion_mm(GRID)
EVERYWHERE = torch.ones(GRID.shape, dtype=torch.bool)
_, Y, X = torch.meshgrid(*(torch.linspace(-1, 1, n) for n in GRID.shape), indexing="ij")


@pytest.fixture(scope="module")
def heads():
    """Today's, and the earlier one as registration may leave it."""
    return Head().sample(GRID).data, Head(shift_mm=(0.4, -0.3, 0.3), turn_deg=(0, 0, 0.2)).sample(GRID).data


def with_lesion(image, diameter_mm, contrast=0.4):
    return image * (1 + contrast * (diameter_mm / 2 - MIDDLE + 0.5).clamp(0, 1) * (diameter_mm > 0))


def as_scanned(now, before):
    """Each with its own noise, gain and shading, and the earlier one with another contrast and sharpness."""
    before = torch.from_numpy(ndimage.gaussian_filter(before.numpy(), (0, 0.5, 0.5))) ** 1.1
    slices = torch.tensor([0.85, 1, 1.1])[:, None, None]
    now, before = now * (0.3 * X).exp(), before * slices * (0.3 * Y - 0.3 * X**2).exp()
    return (
        gain * (each + 0.02 * torch.randn(GRID.shape)).abs() for gain, each in ((50, now), (1e-3, before))
    )


def compared(now, before, valid=EVERYWHERE):
    now, before = as_scanned(now, before)
    return compare(now, before * valid, valid, GRID.spacing_mm)


def test_another_scan_of_the_same_head_is_quiet(heads):
    now, before = as_scanned(*heads)
    found, head = compare(now, before, EVERYWHERE, GRID.spacing_mm), heads[0] > 0.1
    assert (now - before * now.mean() / before.mean())[head].std() > 0.15 * 50
    assert (now - found.prior)[head].std() < 0.06 * 50
    assert found.change[head].std() < 0.015
    assert found.change.abs().max() < 0.25
    assert found.unreached == 0


@pytest.mark.parametrize("contrast", [0.4, -0.4])
@pytest.mark.parametrize(("then_mm", "now_mm"), [(0, 5), (5, 0), (6, 9), (9, 6), (0, 40), (40, 0)])
def test_lesions_show_with_their_sign(heads, then_mm, now_mm, contrast):
    now, before = with_lesion(heads[0], now_mm, contrast), with_lesion(heads[1], then_mm, contrast)
    true = now - with_lesion(heads[0], then_mm, contrast)
    changed = true.abs() > 0.25
    assert 0.6 < (compared(now, before).change / true)[changed].mean() < 1.4


def test_a_new_lesion_is_not_drawn_into_the_prior(heads):
    now, before = as_scanned(with_lesion(heads[0], 8), heads[1])
    prior = compare(now, before, EVERYWHERE, GRID.spacing_mm).prior
    assert prior[MIDDLE < 3].mean() < 0.76 * now[MIDDLE < 3].mean()


def test_a_faint_lesion_shows_if_it_is_wide(heads):
    assert compared(with_lesion(heads[0], 10, 0.08), heads[1]).change[MIDDLE < 4].mean() > 0.04


def test_the_share_does_not_depend_on_shading(heads):
    lesion, shares = MIDDLE < 2.5, []
    for tilt in (0.7, -0.7):
        now = with_lesion(heads[0], 8) * (tilt * (Y - X) / 2).exp()
        shares.append(compared(now, heads[1]).change[lesion].mean().item())
    assert shares[0] == pytest.approx(shares[1], rel=0.15)  # the shading there differs by half


def test_beyond_the_prior_it_is_hatched_and_its_end_is_no_change(heads):
    valid = X < 0.3
    valid[0] = False
    found = compared(with_lesion(heads[0], 6), heads[1], valid)
    assert found.unreached == pytest.approx((~valid)[heads[0] > 0.3].numpy().mean(), abs=0.02)
    assert (found.change[~valid].abs() == HATCH).all()
    assert abs(found.change[~valid].mean()) < 0.01 * HATCH
    assert not found.prior[~valid].any()
    assert found.change[MIDDLE > 6].abs().max() < 0.25 < 0.3 < found.change[valid & (MIDDLE < 2)].mean()


@pytest.mark.parametrize("empty", range(3))
def test_nothing_to_compare_is_all_hatched(heads, empty):
    given = [*heads, EVERYWHERE]
    given[empty] = torch.zeros_like(given[empty])
    found = compare(*given, GRID.spacing_mm)
    assert found.unreached == 1
    assert (found.change.abs() == HATCH).all()


def test_one_slice_against_itself_is_zero(heads):
    found = compare(heads[0][:1], 3 * heads[0][:1], EVERYWHERE[:1], GRID.spacing_mm)
    np.testing.assert_allclose(found.change, 0, atol=1e-4)
    np.testing.assert_allclose(found.prior, heads[0][:1], atol=1e-3)
