import numpy as np
import pytest
import sigpy
import sigpy.mri
import torch

from lggs_core.calibration import blurred_image, calibration_windows, estimate_maps
from lggs_core.compression import coil_basis
from lggs_core.espirit import espirit, low_resolution, upsample_maps
from lggs_core.fourier import fft, ifft, resize
from lggs_core.kspace import KSpace
from lggs_core.sense import SenseOperator, merge_sets

NOISE, CPU = 1e-3, torch.device("cpu")


def scan(shape=(75, 90), n_coils=8):
    """SigPy's phantom and birdcage coils: the image, the true maps and noisy k-space."""
    image = torch.from_numpy(sigpy.shepp_logan(shape)).to(torch.cfloat)
    maps = torch.from_numpy(sigpy.mri.birdcage_maps((n_coils, *shape))).to(torch.cfloat)
    return image, maps, fft(maps * image) + NOISE * torch.randn(maps.shape, dtype=torch.cfloat)


def combined(kspace, maps):
    maps = upsample_maps(maps, kspace.shape[1:])
    return merge_sets(SenseOperator(maps, torch.ones(1, 1, 1, dtype=torch.bool)).adjoint(kspace[None]))[0]


@pytest.mark.parametrize("shape", [(75, 90), (48, 41)])
def test_maps_agree_with_sigpy_and_with_the_truth(shape):
    image, true_maps, kspace = scan(shape)
    ours = upsample_maps(espirit(resize(kspace, (24, 24))[None], NOISE), shape)[0, 0]
    theirs = torch.from_numpy(sigpy.mri.app.EspiritCalib(kspace.numpy(), 24, show_pbar=False).run())
    for other in (theirs, true_maps):
        agreement = (ours.conj() * other).sum(0).abs()[image.abs() > 0.1]  # maps are unique up to a phase
        assert agreement.mean() > 0.999
        assert agreement.min() > 0.98


def test_the_blurred_image_is_real_and_positive_whatever_the_phase():
    image, _, kspace = scan()
    acs = resize(kspace * np.exp(2j), (24, 32))[None]
    maps = upsample_maps(espirit(acs, NOISE), image.shape)
    blurred = (maps[0, 0].conj() * low_resolution(acs[0], image.shape)).sum(0)
    assert blurred.angle()[image.abs() > 0.1].abs().max() < 0.05


@pytest.mark.parametrize("n_lines", [5, 8, 12, 24])
def test_few_lines_give_whole_maps_without_holes(n_lines):
    image, _, kspace = scan()
    maps = estimate_maps(resize(kspace, (n_lines, 90))[None], NOISE, 0.02, "1", CPU)
    torch.testing.assert_close(upsample_maps(maps, image.shape).abs().norm(dim=2), torch.ones(1, 1, 75, 90))
    assert (combined(kspace, maps).abs() - image.abs()).norm() < 0.06 * image.norm()


def test_noise_alone_and_zeros_still_give_finite_maps():
    acs = torch.stack([torch.randn(4, 24, 24, dtype=torch.cfloat), torch.zeros(4, 24, 24)])
    maps = estimate_maps(acs, 1, 0.02, "auto", CPU)
    torch.testing.assert_close(maps[:, 0].abs().norm(dim=1), torch.ones(2, 64, 64))
    assert maps.shape[1] == 1


def test_only_a_folded_head_gets_a_second_set():
    _, _, whole = scan((120, 90))
    assert estimate_maps(resize(whole, (24, 90))[None], NOISE, 0.02, "auto", CPU).shape[1] == 1
    rows = (torch.arange(120) - 60 + 40) % 80
    folded = fft(torch.zeros(8, 80, 90, dtype=torch.cfloat).index_add_(1, rows, ifft(whole)))
    truth = ifft(folded).abs().norm(dim=0)
    one, two = (
        (
            combined(folded, estimate_maps(resize(folded, (24, 90))[None], NOISE, 0.02, n, CPU)).abs() - truth
        ).norm()
        for n in ("1", "auto")
    )
    assert two < 0.02 * truth.norm()
    assert two < 0.3 * one


def test_two_sets_never_amplify_between_the_coarse_points():
    maps = upsample_maps(espirit(torch.randn(1, 4, 24, 24, dtype=torch.cfloat), 0.1, n_sets=2), (99, 130))
    assert maps[:, 1].any()
    assert torch.linalg.matrix_norm(maps.permute(0, 3, 4, 1, 2), 2).max() < 1 + 1e-5


def test_compression_keeps_what_the_svd_keeps():
    samples = torch.randn(2, 7, 7, dtype=torch.cfloat) @ torch.randn(2, 7, 50, dtype=torch.cfloat)
    basis = coil_basis(samples, 3)
    torch.testing.assert_close(basis @ basis.mH, torch.eye(3, dtype=torch.cfloat).expand(2, 3, 3))
    np.testing.assert_allclose(
        (basis @ samples).norm(dim=2), np.linalg.svd(samples.numpy())[1][:, :3], rtol=1e-4
    )


def test_quickly_turning_phase_does_not_darken_the_blurred_image():
    maps = torch.exp(2j * torch.pi * 7 / 64 * torch.arange(64))[:, None].expand(1, 1, 1, 64, 64).contiguous()
    window = torch.outer(*calibration_windows((24, 64), (64, 64), is_3d=False))
    band = KSpace(fft(maps[:, 0]).flatten(2), torch.ones(1, 64, 64, dtype=torch.bool)).select(window > 0)
    torch.testing.assert_close(blurred_image(band, maps, window, CPU), torch.ones(1, 64, 64))
