"""Estimating the centre of k-space where a scan has none of its own, as with separate reference lines.

Those lines may show another contrast, so they are never copied. But they tell where there is tissue, and
a linear solve that knows this finds the strong low frequencies far better than the networks, which learnt
to expect them measured. No prior enters, so the estimate cannot hide a change.
"""

from dataclasses import replace

import torch
from torch import Tensor

from lggs_core.espirit import COARSE_SIZE, low_resolution, low_resolution_magnitude
from lggs_core.fourier import fft, ifft, resize
from lggs_core.kspace import KSpace
from lggs_core.normalisation import tissue_outline
from lggs_core.problem import Encoding
from lggs_core.sense import SenseOperator, conjugate_gradients

N_LINES, N_COLUMNS = 24, 20
"""What is estimated. Further along a readout, the estimate is noisier than the network's own."""

N_STEPS = 50
DAMPING = 3e-5
AIR = 0.02
"""How bright air may become, relative to tissue. Not zero: the reference's contrast may hide a tissue."""


def estimated_block(shape: tuple[int, ...], is_3d: bool) -> tuple[int, int]:
    return min(N_LINES, shape[0]), min(N_LINES if is_3d else N_COLUMNS, shape[1])


def with_estimated_centre(encoding: Encoding, acs: Tensor, is_3d: bool) -> KSpace:
    """The measured samples, and estimates in the gaps of the `estimated_block`."""
    kspace = encoding.kspace
    shape = kspace.mask.shape[1:]
    measured = kspace.mask.any(0)
    wanted = resize(torch.ones(estimated_block(shape, is_3d), dtype=torch.bool), shape) & _span(measured)
    if kspace.mask[:, wanted].all():
        return kspace
    small = tuple(min(n, COARSE_SIZE) for n in shape)
    data = kspace.central(small)
    unit = data.abs().amax().clamp_min(1e-30)  # the squares of raw intensities can leave float32's range
    band = replace(encoding, kspace=KSpace.from_dense(data / unit, resize(kspace.mask, small)))
    block = resize(acs / acs.abs().amax().clamp_min(1e-30), tuple(min(n, N_LINES) for n in acs.shape[2:]))
    reference = low_resolution_magnitude(block, small)[:, None]
    first = _refined(band, torch.zeros(len(acs), band.maps.shape[1], *small, dtype=torch.cfloat), reference)
    # The first image has a sharper outline than the reference, and the scan's own contrast.
    image = _refined(band, first, low_resolution(fft(first), small).abs().norm(dim=1, keepdim=True))

    def gaps(planes: slice, operator: SenseOperator) -> Tensor:
        lines = SenseOperator(operator.maps, ~operator.mask).forward(image[planes].to(band.device))
        return lines.cpu()[..., resize(wanted, small)]

    mask = kspace.mask | wanted
    anywhere = mask.any(0)
    samples = kspace.samples.new_zeros(*kspace.samples.shape[:2], int(anywhere.sum()))
    samples[..., measured[anywhere]] = kspace.samples
    samples[..., wanted[anywhere]] += unit * torch.cat([*band.map(gaps)])
    return KSpace(samples, mask)


def _span(measured: Tensor) -> Tensor:
    """(row, column), bool: the box around what was measured. Partial Fourier leaves no gap to fill."""

    def between(line: Tensor) -> Tensor:
        return (line.cumsum(0) > 0) & (line.flip(0).cumsum(0).flip(0) > 0)

    return between(measured.any(1))[:, None] & between(measured.any(0))


def _refined(encoding: Encoding, start: Tensor, blurred: Tensor) -> Tensor:
    """x = x₀ + L u with the least ‖E x − y‖² + λ ‖u‖², where L gives noise a head's outline and spectrum.

    `blurred` (plane, 1, row, column) shows the outline. x₀ is `start` (plane, set, row, column) inside it.
    """
    tissue = tissue_outline(blurred)
    row, column = (torch.arange(n, device=encoding.device) - n // 2 for n in blurred.shape[2:])
    spectrum = (1 + (row[:, None] ** 2 + column**2) / 9) ** -0.2  # a head's true slope converges too slowly

    def solve(planes: slice, operator: SenseOperator) -> Tensor:
        outline = (tissue[planes] + AIR).to(encoding.device)
        x = (tissue[planes] * start[planes]).to(encoding.device)

        def normal(u: Tensor) -> Tensor:
            return spectrum * fft(outline * operator.normal(outline * ifft(spectrum * u))) + DAMPING * u

        right = spectrum * fft(outline * (operator.adjoint(encoding.data(planes)) - operator.normal(x)))
        return (x + outline * ifft(spectrum * conjugate_gradients(normal, right, N_STEPS))).cpu()

    return torch.cat([*encoding.map(solve)])
