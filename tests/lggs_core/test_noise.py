import pytest
import torch

from lggs_core.fourier import fft
from lggs_core.noise import covariance, estimate_noise_std, whitening_matrix


def gaussian(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.complex128, generator=torch.Generator().manual_seed(seed))


def test_covariance_recovers_the_mixing():
    mixing = gaussian(3, 3, seed=1)
    torch.testing.assert_close(
        covariance(mixing @ gaussian(200, 3, 500)), mixing @ mixing.mH, atol=0.05, rtol=0
    )


@pytest.mark.parametrize("scale", [1e-12, 1, 1e9])
def test_whitening_gives_the_identity_in_any_coil_order(scale):
    noise = covariance(scale * gaussian(5, 5, seed=1) @ gaussian(5, 400))
    matrix, order = whitening_matrix(noise), [3, 0, 4, 1, 2]
    torch.testing.assert_close(matrix @ noise @ matrix.mH, torch.eye(5).to(noise))
    torch.testing.assert_close(
        whitening_matrix(noise[order][:, order]) * scale, matrix[order][:, order] * scale
    )


def test_dead_and_repeated_coils_are_not_amplified():
    noise = gaussian(5, 400)
    noise[1], noise[2], noise[4] = 0, 1e-5 * noise[2], noise[3]
    matrix = whitening_matrix(covariance(noise))
    assert matrix.abs().max() < 1.2
    assert torch.linalg.eigvalsh(covariance(matrix @ noise)).tolist() == pytest.approx(
        [0, 0, 0, 1, 1], abs=1e-9
    )


@pytest.mark.parametrize("n_samples", [16, 36, 64])
def test_few_samples_do_not_blow_up_fresh_noise(n_samples):
    matrix = whitening_matrix(covariance(gaussian(32, n_samples)), n_samples)
    assert 0.9 < covariance(matrix @ gaussian(32, 4000, seed=1)).diagonal().real.mean() < 1.4


@pytest.mark.parametrize("n_coils", [1, 8])
def test_the_noise_level_is_found_beside_a_stronger_signal(n_coils):
    signal = 5 * gaussian(32, n_coils, 256, seed=1) * ((torch.arange(256) - 128).abs() < 64)
    corner = (fft(signal, (-1,)) + 0.5 * gaussian(32, n_coils, 256))[..., :64]
    assert estimate_noise_std(corner) == pytest.approx(0.5, rel=0.15)
