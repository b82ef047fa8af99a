"""What the calibration block tells about a volume: its coil maps, and a blurred first image."""

from typing import Literal

import torch
from torch import Tensor

from lggs_core.espirit import CALIBRATION_SIZE, COARSE_SIZE, FOLDED, espirit, folded_share, low_resolution
from lggs_core.fourier import fft, hann, ifft, resize
from lggs_core.problem import Encoding
from lggs_core.sense import merge_sets, solve

N_SENSE_STEPS = 12


def estimate_maps(
    acs: Tensor, noise_std: float, threshold: float, n_sets: Literal["auto", "1", "2"]
) -> Tensor:
    """Coarse maps (plane, set, coil, row, column). "auto" gives a second set to the planes that fold over."""
    if n_sets != "auto":
        return espirit(acs, noise_std, threshold, int(n_sets))
    maps = espirit(acs, noise_std, threshold, 2)
    maps[:, 1] *= (folded_share(acs, maps, noise_std) > FOLDED)[:, None, None, None]
    return maps


def calibration_windows(
    acs_shape: tuple[int, ...], shape: tuple[int, ...], is_3d: bool
) -> tuple[Tensor, Tensor]:
    """The k-space weights along rows and columns that keep the calibration band; a readout stays whole."""
    return hann(shape[0], acs_shape[0]), hann(shape[1], acs_shape[1]) if is_3d else torch.ones(shape[1])


def blurred_image(encoding: Encoding, windows: tuple[Tensor, Tensor], device: torch.device) -> Tensor:
    """(plane, row, column): the magnitude of the band that `windows` keep, which must be fully sampled."""
    window = torch.outer(*windows).to(device)
    return torch.cat(
        [
            merge_sets(operator.adjoint(window * encoding.kspace.dense(planes).to(device))).abs().cpu()
            for planes, operator in encoding.operators(device)
        ]
    )


def adapt_to_contrast(
    encoding: Encoding, windows: tuple[Tensor, Tensor], device: torch.device
) -> tuple[Tensor, Tensor]:
    """For maps that come from another contrast: a blurred image as above, and the maps in its phase.

    The imaging data have no calibration band of their own, so both come from a quick SENSE image.
    """
    window = torch.outer(*windows).to(device)
    blurred, maps = [], encoding.maps.clone()
    for planes, operator, adjoint in encoding.adjoints(device):
        spectrum = fft(solve(adjoint, operator, N_SENSE_STEPS))
        blurred.append(merge_sets(ifft(window * spectrum)).abs().cpu())
        band = resize(spectrum[:, :1], (CALIBRATION_SIZE, CALIBRATION_SIZE))
        maps[planes, 0] *= torch.exp(1j * low_resolution(band, (COARSE_SIZE, COARSE_SIZE)).angle()).cpu()
    return torch.cat(blurred), maps
