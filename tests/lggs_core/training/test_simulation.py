import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.network import examples
from lggs_core.fourier import fft
from lggs_core.network.config import NetworkConfig
from lggs_core.sampling import acs_mask, regular_mask
from lggs_core.simulation.fields import blur
from lggs_core.simulation.head import Head, axial_grid
from lggs_core.training import earlier, lesions, objective
from lggs_core.training.brains import Brain, sample, thick_slices
from lggs_core.training.examples import _with_estimated_centre, simulate_examples
from lggs_core.training.phase import Phase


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


def fine_phase(image):
    """The imaginary part, once the phase that is smooth over 4 pixels is gone."""
    smooth = torch.complex(*(blur(part.contiguous(), 4) for part in (image.real, image.imag)))
    return (image * smooth.sgn().conj()).imag


def test_most_heads_have_a_fine_phase_like_a_real_scans_which_repeats_between_visits():
    anatomy, rng = Head().sample(axial_grid(1, pixel_mm=1.3)).data[0], np.random.default_rng(0)
    shares, repeats = [], []
    for phase in (Phase(rng, anatomy) for _ in range(40)):
        now, before = (fine_phase(phase.applied_to(rng, anatomy)).flatten() for _ in range(2))
        shares.append(float(now.norm() / anatomy.norm()))
        repeats.append(float(torch.cosine_similarity(now, before, dim=0)))
    low, middle, high = np.quantile(shares, [0.05, 0.5, 0.95])
    assert low < 0.03 < 0.08 < middle < 0.2 < high < 0.5
    assert np.median(repeats) > 0.8


def test_a_scan_without_a_centre_gets_an_estimated_one_and_no_other_changes():
    shape, maps = (224, 64), torch.ones(2, 1, 1, 224, 64, dtype=torch.cfloat)
    lattice = regular_mask(shape, 4, False)
    masks, kspace = torch.stack([lattice, lattice | acs_mask(shape, 12, False)]), torch.zeros_like(maps[:, 0])
    error, filled = _with_estimated_centre(np.random.default_rng(0), kspace, masks, maps, 0.02)
    assert filled[0, 100:124, 29:35].all()
    assert filled[1].equal(masks[1])
    assert (error[:, 0] != 0).equal(filled & ~masks)


def test_lost_contrast_costs_as_much_per_pixel_in_a_small_lesion_as_in_a_large_one(monkeypatch):
    batch, costs = examples(1, (40, 40), torch.ones(40, 40, dtype=torch.bool), 0, torch.device("cpu")), []
    monkeypatch.setattr(objective, "reconstruct", lambda network, each: each.target - 0.1 * each.changed)
    for size in (2, 12):
        changed = torch.zeros_like(batch.changed)
        changed[..., 10 : 10 + size, 10 : 10 + size] = True
        loss = objective.Objective(None, 8)(*batch._replace(changed=changed))
        costs.append(float((2 * loss).exp() - objective.ERROR_FLOOR**2) / size**2)
    assert costs[0] == pytest.approx(costs[1], rel=0.01)
