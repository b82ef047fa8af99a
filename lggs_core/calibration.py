"""What the calibration block tells about a volume: its coil maps, and a blurred first image."""

from typing import Literal

import torch
from torch import Tensor

from lggs_core.batches import Progress, map_planes, silent
from lggs_core.espirit import CALIBRATION_SIZE, COARSE_SIZE, espirit, interpolate, low_resolution
from lggs_core.fourier import fft, hann, ifft, resize
from lggs_core.kspace import KSpace
from lggs_core.problem import Encoding
from lggs_core.sampling import calibration_shape
from lggs_core.sense import SenseOperator, merge_sets, solve

N_SENSE_STEPS = 12
FOLDED = 0.04
"""The second set holds under 0.03 of the amplitude of a head inside the field of view, else over 0.07."""


def estimate_maps(
    acs: Tensor,
    noise_std: float,
    threshold: float,
    n_sets: Literal["auto", "1", "2"],
    device: torch.device,
    progress: Progress = silent,
) -> Tensor:
    """Coarse maps (plane, set, coil, row, column). "auto" gives a second set to the planes that fold over."""
    unit = float(acs.abs().amax()) or 1
    acs, noise_std = acs / unit, noise_std / unit
    # A nearly empty plane has poor maps, and nothing that could fold: judge it by the volume's signal.
    energy = acs.abs().square().sum((1, 2, 3))
    energy = energy.clamp_min(energy.mean())

    def of_planes(planes: slice) -> Tensor:
        block = acs[planes].to(device)
        maps = espirit(block, noise_std, threshold, 1 if n_sets == "1" else 2)
        if n_sets == "auto":
            folds = _folded_energy(block, maps[:, 1], noise_std) > FOLDED**2 * energy[planes].to(device)
            maps[:, 1] *= folds[:, None, None, None]
        return maps.cpu()

    parts = map_planes(of_planes, (len(acs), 2 * COARSE_SIZE, COARSE_SIZE), device, progress)
    n_used = 1 + any(maps[:, 1:].any() for maps in parts)
    return torch.cat([maps[:, :n_used] for maps in parts])


def _folded_energy(acs: Tensor, second: Tensor, noise_std: float) -> Tensor:
    """(plane,): what of the block lies in the `second` set of maps (plane, coil, row, column), less noise."""
    shape = (COARSE_SIZE, max(COARSE_SIZE, acs.shape[-1]))
    held = (interpolate(second, shape).conj() * ifft(resize(acs, shape))).sum(1).abs().square().sum((1, 2))
    noise = noise_std**2 * acs[0, 0].numel() * second.abs().square().sum(1).mean((1, 2))
    return held - 1.5 * noise


def without_echo_phase(acs: Tensor, echo: Tensor) -> Tensor:
    """A 3D scan's block (x, coil, kz, ky) from only the symmetric part of its `echo` (x,).

    Zero filling gives edges a false phase. Maps would take it up, and leave nothing to complete the echo by.
    """
    n_symmetric = calibration_shape(echo[None, None], (1, len(echo)))[1]
    if n_symmetric + 2 >= echo.sum():
        return acs
    return ifft(fft(acs, (0,)) * hann(len(echo), n_symmetric)[:, None, None, None], (0,))


def calibration_windows(block: tuple[int, ...], shape: tuple[int, ...], is_3d: bool) -> tuple[Tensor, Tensor]:
    """The k-space weights along rows and columns that keep the calibration band; a readout stays whole."""
    return hann(shape[0], block[0]), hann(shape[1], block[1]) if is_3d else torch.ones(shape[1])


def blurred_image(band: KSpace, maps: Tensor, window: Tensor, device: torch.device) -> Tensor:
    """(plane, row, column): the magnitude of a `band` that is fully sampled under `window` (row, column)."""
    encoding, window = Encoding(band, maps, device), window.to(device)

    def combine(planes: slice, operator: SenseOperator) -> Tensor:
        return merge_sets(operator.adjoint(window * encoding.data(planes))).abs().cpu()

    return torch.cat([*encoding.map(combine)])


def adapt_to_contrast(encoding: Encoding, window: Tensor) -> tuple[Tensor, Tensor]:
    """For maps that come from another contrast: a blurred image as above, and the maps in its phase.

    The imaging data have no calibration band of their own, so both come from a quick SENSE image.
    """
    window, maps = window.to(encoding.device), encoding.maps.clone()

    def unalias(planes: slice, operator: SenseOperator) -> Tensor:
        spectrum = fft(solve(operator.adjoint(encoding.data(planes)), operator, N_SENSE_STEPS))
        band = resize(spectrum[:, :1], (CALIBRATION_SIZE, CALIBRATION_SIZE))
        phase = torch.exp(1j * low_resolution(band, (COARSE_SIZE, COARSE_SIZE)).angle()).cpu()
        maps[planes, 0] = encoding.maps[planes, 0] * phase
        return merge_sets(ifft(window * spectrum)).abs().cpu()

    return torch.cat([*encoding.map(unalias)]), maps
