import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lggs_core.fourier import resize
from lggs_core.normalisation import intensity_scale
from lggs_core.sampling import (
    acs_mask,
    calibration_shape,
    effective_acceleration,
    is_fully_sampled,
    regular_mask,
)


def test_acs_lines_come_on_top_of_the_pattern():
    mask = regular_mask((208, 5), 8, False) | acs_mask((208, 5), 24, False)
    assert effective_acceleration(mask[None], False) == pytest.approx(208 / (26 + 24 - 3))
    assert calibration_shape(mask[None], (32, 5)) == (24, 5)


@pytest.mark.parametrize("rate", [2, 3, 4, 8, 16])
def test_a_3d_lattice_has_its_rate_and_the_centre(rate):
    mask = regular_mask((33, 48), rate, True)
    assert effective_acceleration(mask[None], True) == pytest.approx(rate)
    assert mask[16, 24]


def test_missing_edges_are_not_undersampling_but_a_gap_is():
    row, column = torch.linspace(-1, 1, 21)[:, None], torch.linspace(-1, 1, 16)
    ellipse = (torch.hypot(row, column) <= 1) & (row > -0.5)
    assert is_fully_sampled(ellipse[None])
    assert not is_fully_sampled(torch.stack([ellipse, ellipse & (torch.arange(21) != 15)[:, None]]))


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 999))
def test_the_calibration_block_is_the_best_by_brute_force(rows, columns, seed):
    mask = torch.rand(2, rows, columns, generator=torch.manual_seed(seed)) < 0.97
    mask[:, rows // 2, columns // 2] = True
    whole = [
        (r, c)
        for r in range(1, min(rows, 9) + 1)
        for c in range(1, columns + 1)
        if resize(mask, (r, c)).all()
    ]
    found = calibration_shape(mask, (9, 12))
    assert found in whole
    assert (min(found), found[0] * found[1]) == max((min(r, c), r * c) for r, c in whole)


def test_the_intensity_scale_ignores_background_and_outliers():
    image = torch.cat([torch.full((600,), 0.01), torch.full((390,), 7.0), torch.full((10,), 40.0)])
    assert intensity_scale(image) == 7
