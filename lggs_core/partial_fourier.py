"""Filling in the side of k-space that partial Fourier or an asymmetric echo left out."""

import torch
from torch import Tensor

from lggs_core.fourier import fft, hann, ifft

N_STEPS = 5


def complete(image: Tensor, measured: Tensor, dim: int) -> Tensor:
    """Sharpen a complex image whose spectrum along `dim` was measured only where `measured` (n,) is true.

    Projection onto convex sets: keep the measured samples, and the phase that their symmetric centre
    shows. Only samples whose mirror image was measured are filled in.
    """
    n = len(measured)
    first, last = (measured.nonzero()[[0, -1], 0] - n // 2).tolist()
    short, long = sorted((-first, last))
    if long - short <= 2 or short < 2:
        return image
    frequency = torch.arange(n) - n // 2
    missing = (frequency.abs() <= long) & ((frequency < first) | (frequency > last))
    image = image.movedim(dim, -1)
    known = fft(image, (-1,))
    phase = ifft(known * hann(n, 2 * short + 1), (-1,)).sgn()
    for _ in range(N_STEPS):
        estimate = fft((image * phase.conj()).real * phase, (-1,))
        image = ifft(torch.where(missing, estimate, known), (-1,))
    return image.movedim(-1, dim)


def complete_planes(planes: Tensor, measured: Tensor) -> Tensor:
    """`complete` along both axes of (plane, row, column), given what was `measured` (row, column)."""
    return complete(complete(planes, measured.any(1), 1), measured.any(0), 2)
