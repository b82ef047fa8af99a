"""Receiver noise. A variance here is complex: the sum of those of the real and imaginary parts."""

import math
from collections import Counter

import torch
from torch import Tensor

NEGLIGIBLE = 1e-6
"""A variance this far below the others belongs to a dead coil, or to a coil that repeats another."""

SPIKE = 20
"""Times the median power. One coil's noise passes it in a sample of a million, and more coils' never."""


def covariance(noise: Tensor) -> Tensor:
    """(..., coil, sample) of zero-mean noise to (coil, coil), complex128."""
    samples = noise.movedim(-2, 0).flatten(1).to(torch.complex128)
    return samples @ samples.mH / samples.shape[1]


def without_spikes(noise: Tensor) -> Tensor:
    """The samples of a noise line (coil, sample) that are not far above the rest."""
    power = torch.view_as_real(noise).double().square().sum((0, 2))
    return noise[:, power <= SPIKE * power[power > 0].median()]


class RunningCovariance:
    """Of noise lines, without spikes, and without lines far louder than most, which hold signal."""

    def __init__(self) -> None:
        # By octave of power, since keeping each line would have no bound.
        self._products: dict[int, Tensor] = {}
        self._n_samples: Counter[int] = Counter()

    def add(self, line: Tensor) -> None:
        """`line` is (coil, sample)."""
        own = covariance(samples := without_spikes(line))
        octave = math.frexp(own.trace().real)[1]
        self._products[octave] = self._products.get(octave, 0) + own * samples.shape[1]
        self._n_samples[octave] += samples.shape[1]

    def result(self) -> tuple[Tensor, int]:
        """The covariance and the samples of the lines up to an octave above the lower quartile's."""
        octaves = sorted(self._products)
        counts = torch.tensor([self._n_samples[octave] for octave in octaves]).cumsum(0)
        quartile = octaves[int((4 * counts < counts[-1]).sum())]
        kept = [self._products[octave] for octave in octaves if octave <= quartile + 1]
        return torch.stack(kept).sum(0) / (n_samples := int(counts[len(kept) - 1])), n_samples


def whitening_matrix(covariance: Tensor, n_samples: float = math.inf) -> Tensor:
    """(coil, coil): W such that W C Wᴴ is the identity, or zero where the covariance C is singular.

    Unlike a Cholesky factor, it keeps each coil closest to itself, so their order does not matter.
    With few samples behind C its correlations are mostly chance, and are shrunk.
    """
    variance = covariance.diagonal().real
    is_alive = variance > NEGLIGIBLE * variance[variance > 0].median()
    scale = variance[is_alive].rsqrt()
    correlation = scale[:, None] * covariance[is_alive][:, is_alive] * scale
    shrinkage = min(1, len(scale) / n_samples) ** 2
    values, vectors = torch.linalg.eigh((1 - shrinkage) * correlation + shrinkage * torch.eye(len(scale)))
    gains = torch.where(values > NEGLIGIBLE, values.rsqrt(), 0)
    matrix = torch.zeros_like(covariance)
    matrix[is_alive[:, None] & is_alive] = ((vectors * gains) @ vectors.mH * scale).flatten()
    return matrix


def estimate_noise_std(corner: Tensor, share: float = 0.25) -> float:
    """The coils' mean noise level, from consecutive samples (line, coil, sample) far from the centre.

    Even there, edges leave signal. Along the readout it lies only where the object has edges, so the
    quietest `share` of the positions is compared with what pure noise would give.
    """
    from scipy.special import gammaincinv  # slow to import, and most scans measure their noise

    power = _profiles(corner).abs().square()
    n_averaged = corner.shape[0] * corner.shape[1]
    expected = gammaincinv(n_averaged, share) / n_averaged
    return math.sqrt(power.mean((0, 1)).quantile(share) / expected)


def coil_levels(samples: Tensor) -> Tensor:
    """The root variance of (..., coil, sample) in each virtual coil, ascending, and without dead coils."""
    variances = torch.linalg.eigvalsh(covariance(samples))
    return variances[variances > NEGLIGIBLE**2 * variances[-1]].sqrt()


def is_white(corner: Tensor, n_live_coils: int) -> bool:
    """Whether whitened samples (line, coil, sample) surely hold little but noise.

    Signal at one position along the readout comes through the coils near it, so there all lines point in
    like directions. Two lines of noise overlap by one over the number of coils. Few coils cannot tell.
    """
    n_lines, _, n_samples = corner.shape
    n_pairs = n_lines * (n_lines - 1) * n_samples
    if n_live_coils < 4 or not n_pairs:
        return False
    unit = torch.nn.functional.normalize(_profiles(corner), dim=1, eps=1e-30).permute(2, 1, 0)
    overlap = float((unit @ unit.mH).abs().square().sum() - n_lines * n_samples) / n_pairs
    return overlap * n_live_coils < 1.3 - 2 / math.sqrt(n_pairs)  # less what chance may do


def _profiles(corner: Tensor) -> Tensor:
    """Samples to positions along the last axis, keeping the noise variance."""
    window = torch.hann_window(corner.shape[-1] + 2, periodic=False, dtype=torch.float64)[1:-1]
    return torch.fft.ifft(corner * window, norm="forward") / window.norm()
