"""Receiver noise. A variance here is complex: the sum of those of the real and imaginary parts."""

import math

import torch
from torch import Tensor

NEGLIGIBLE = 1e-6
"""A variance this far below the others belongs to a dead coil, or to a coil that repeats another."""


def covariance(noise: Tensor) -> Tensor:
    """(..., coil, sample) of zero-mean noise to (coil, coil), complex128."""
    samples = noise.movedim(-2, 0).flatten(1).to(torch.complex128)
    return samples @ samples.mH / samples.shape[1]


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

    window = torch.hann_window(corner.shape[-1] + 2, periodic=False, dtype=torch.float64)[1:-1]
    power = torch.fft.ifft(corner * window, norm="forward").abs().square() / window.square().sum()
    n_averaged = corner.shape[0] * corner.shape[1]
    expected = gammaincinv(n_averaged, share) / n_averaged
    return math.sqrt(power.mean((0, 1)).quantile(share) / expected)
