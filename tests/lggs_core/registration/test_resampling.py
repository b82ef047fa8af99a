import numpy as np
import pytest
import torch

from lggs_core.fourier import fft, ifft, resize
from lggs_core.geometry import Grid
from lggs_core.registration import resample
from lggs_core.registration.deformation import N_TERMS, Deformation
from lggs_core.volume import Volume
from tests.lggs_core.registration.heads import STILL, axial, motion, positions, reoriented


def noise(shape, dtype=torch.complex64):
    data = torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(0))
    return Volume(data, axial(shape, (3, 1, 1)))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.float32])
def test_whole_voxel_shifts_are_exact_and_masked(dtype):
    prior = noise((7, 12, 15), dtype)
    moved, valid = resample(prior, prior.grid, motion(shift_mm=np.array([2, -3, 1]) @ prior.grid.steps_mm))
    expected = torch.zeros_like(prior.data)
    expected[:-2, 3:, :-1] = prior.data[2:, :-3, 1:]
    torch.testing.assert_close(moved, expected, atol=1e-5, rtol=0)
    assert valid.equal(expected != 0)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 0, 2)])
def test_axis_order_and_handedness_do_not_matter(order):
    prior = noise((7, 12, 15))
    moved, valid = resample(reoriented(prior, order), prior.grid, STILL)
    torch.testing.assert_close(moved, prior.data, atol=1e-5, rtol=0)
    assert valid.all()


@pytest.mark.parametrize("turn_deg", [(6, -9, 11), (0, 0, 44), (30, 20, -70)])
def test_a_fine_complex_wave_keeps_its_amplitude_and_phase(turn_deg):
    def wave(points):  # four voxels long: trilinear interpolation would lose up to a quarter of it
        return torch.exp(1j * (points @ torch.tensor([1.2, -0.9, 0.2])) - (points / 8).square().sum(-1))

    source, grid = axial((49, 50, 51), (1, 1, 1)), axial((30, 34, 37), (0.7, 0.9, 1))
    transform = motion(turn_deg, (1.3, -0.6, 2.2))
    moved, _ = resample(Volume(wave(positions(source)), source), grid, transform)
    assert (moved - wave(positions(grid, transform))).abs().max() < 0.05


@pytest.mark.parametrize(("turn_deg", "order"), [((6, -9, 11), (0, 1, 2)), ((30, 20, -70), (2, 0, 1))])
def test_a_deformed_wave_keeps_its_amplitude_and_phase(turn_deg, order):
    def wave(points):
        return torch.exp(1j * (points @ torch.tensor([0.6, -0.4, 0.1])) - (points / 16).square().sum(-1))

    source, grid = axial((49, 50, 51), (2, 2, 2)), axial((30, 34, 37), (1.4, 1.8, 2))
    transform = motion(turn_deg, (1.3, -0.6, 2.2))
    deformation = Deformation(np.random.default_rng(0).normal(0, 4, (N_TERMS, 3)), np.array([30, -20, 10]))
    displacement = deformation(positions(grid).numpy()) @ transform[:3, :3].T
    prior = reoriented(Volume(wave(positions(source)), source), order)
    moved, _ = resample(prior, grid, transform, deformation)
    assert (moved - wave(positions(grid, transform) + torch.tensor(displacement).float())).abs().max() < 0.05


def test_the_mask_follows_the_deformation():
    prior, coefficients_mm = noise((7, 12, 15)), np.zeros((N_TERMS, 3))
    coefficients_mm[0] = np.array([2, -3, 1]) @ prior.grid.steps_mm
    deformed = resample(prior, prior.grid, STILL, Deformation(coefficients_mm, np.zeros(3)))
    shifted = resample(prior, prior.grid, motion(shift_mm=coefficients_mm[0]))
    torch.testing.assert_close(deformed, shifted, atol=1e-3, rtol=0)


def test_a_thick_slice_is_the_mean_of_the_thin_ones_in_it():
    prior = noise((15, 6, 7))
    moved, _ = resample(prior, axial((5, 6, 7), (9, 1, 1)), STILL)
    torch.testing.assert_close(moved, prior.data.unflatten(0, (5, 3)).mean(1), atol=1e-5, rtol=0)


def test_a_coarser_matrix_is_a_crop_of_k_space():
    fine, coarse = axial((1, 64, 64), (3, 1, 1)), axial((1, 32, 32), (3, 2, 2))
    points = positions(fine)
    image = torch.exp(-(points / 10).square().sum(-1)) * (1 + torch.cos(2.5 * points[..., 0]))
    moved, _ = resample(Volume(image, fine), coarse, STILL)
    torch.testing.assert_close(moved, ifft(resize(fft(image), (32, 32))).real / 2, atol=1e-3, rtol=0)


def test_the_faces_of_a_slab_do_not_fade():
    grid = axial((4, 6, 7), (3, 1, 1))
    moved, valid = resample(Volume(torch.ones(grid.shape), grid), grid, motion((3, 0, 0), (0, 0, 1.2)))
    torch.testing.assert_close(moved, valid.float())


def test_a_single_slice_reaches_as_far_as_its_thickness():
    prior = noise((1, 6, 7))
    moved, valid = resample(prior, axial((9, 6, 7), (1, 1, 1)), STILL)
    assert valid.all(dim=(1, 2)).nonzero().flatten().tolist() == [3, 4, 5]
    torch.testing.assert_close(moved[3:6], prior.data.expand(3, -1, -1), atol=1e-5, rtol=0)


def test_a_prior_elsewhere_gives_nothing():
    prior = noise((3, 6, 7))
    moved, valid = resample(prior, Grid.centred((2, 3, 4), np.eye(3), (0, 0, 500)), STILL)
    assert not valid.any()
    assert not moved.any()


def test_one_bad_voxel_does_not_spread_and_the_prior_is_left_alone():
    prior = noise((3, 6, 7), torch.float32)
    prior.data[1, 2, 3] = torch.nan
    moved, _ = resample(prior, prior.grid, STILL)
    torch.testing.assert_close(moved, prior.data.nan_to_num(), atol=1e-5, rtol=0)
    assert prior.data.isnan().any()
