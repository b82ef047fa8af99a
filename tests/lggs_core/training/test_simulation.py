import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from lggs_core.fourier import fft
from lggs_core.network.config import NetworkConfig
from lggs_core.training import earlier, lesions
from lggs_core.training.brains import Brain, sample, thick_slices
from lggs_core.training.examples import simulate_examples


@given(st.floats(-2, 2), st.floats(0.5, 4), st.floats(0.7, 3))
def test_thick_slices_are_box_averages(first_mm, thickness_mm, step_mm):
    planes = torch.rand(9, 2, 3)
    fine_mm = first_mm + thickness_mm * (torch.arange(3000) / 1000 - 0.4995)
    nearest = planes[(fine_mm / step_mm + 4).round().clamp(0, 8).long()]
    slices = thick_slices(planes, step_mm, torch.tensor(first_mm), thickness_mm, 3)
    torch.testing.assert_close(slices, nearest.unflatten(0, (3, 1000)).mean(1), atol=3e-3, rtol=0)


def test_atrophy_mostly_widens_a_dark_ventricle():
    points = torch.from_numpy(np.indices((64, 64), np.float32)).movedim(0, -1)
    now = torch.sigmoid((points - 32).norm(dim=-1) - 12)
    rng = np.random.default_rng(0)
    before = torch.cat([sample(now[None], points + earlier._atrophy(rng, now, points)) for _ in range(40)])
    growth = (1 - now).sum() / (1 - before).sum((1, 2))
    assert 0.55 < (growth > 1).float().mean() < 0.9
    assert 1.1 < growth.max() < 1.6


def test_some_lesions_enhance_as_a_ring():
    rng, middle = np.random.default_rng(0), (lesions.REACH, lesions.REACH)
    changes = [today - before for today, before in (lesions._lesion(rng) for _ in range(200))]
    assert any(change.max() > 0.5 and abs(change[middle]) < 0.05 and change.min() >= 0 for change in changes)


def test_an_accelerated_guide_keeps_its_measured_lines_and_loses_detail_between_them():
    prior = torch.randn(1, 224, 8, dtype=torch.cfloat)
    kept = (fft(earlier._accelerated(np.random.default_rng(0), prior, False)) / fft(prior)).real[0, :, 4]
    assert 24 < (kept > 0.999).sum() < 130
    assert kept[:20].median() < 0.6 < kept[80:100].median()


def test_guided_and_unguided_networks_get_the_same_scans(data):
    brain = Brain.read(data / "person0.nii.gz")
    none, five = (
        simulate_examples(np.random.default_rng(3), brain, True, NetworkConfig(n_guides=n)) for n in (0, 5)
    )
    torch.testing.assert_close(none.centred, five.centred, atol=2e-3, rtol=0)
