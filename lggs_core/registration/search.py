"""The correlation of two images at every whole-voxel shift, by FFT."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lggs_core.registration.views import View

RANGE_MM = 100.0
"""How far the search goes along each axis."""


def best_shifts(prior: View, scan: View, n_peaks: int) -> np.ndarray:
    """(peak, 3), best first: the shifts in millimetres that take the scan to where the prior matches it.

    If nothing within range overlaps, the only shift is zero.
    """
    merit = _merit(prior, scan)
    origin_mm = prior.grid.position_mm([0, 0, 0]) - scan.grid.position_mm(np.array(scan.grid.shape) - 1)
    origin = origin_mm @ np.linalg.inv(scan.grid.steps_mm)
    for axis, spacing_mm in enumerate(scan.grid.spacing_mm):
        distance_mm = (torch.arange(merit.shape[axis]) + origin[axis]).abs() * spacing_mm
        merit.movedim(axis, 0)[distance_mm > RANGE_MM + spacing_mm] = 0
    peaks = ((merit > 0) & (merit == _local_maximum(merit))).nonzero()
    if not len(peaks):
        return np.zeros((1, 3))
    best = merit[*peaks.T].argsort(descending=True, stable=True)[:n_peaks]
    return origin_mm + peaks[best].numpy() @ scan.grid.steps_mm


def _merit(prior: View, scan: View) -> Tensor:
    """Pearson's correlation over the overlap, discounted where little of the two heads overlaps.

    Index i is the shift that puts the scan's last voxel on the prior's voxel i.
    """
    full = [p + s - 1 for p, s in zip(prior.grid.shape, scan.grid.shape, strict=True)]
    size = [-(-n // 8) * 8 for n in full]

    def spectra(view: View, flip: tuple[int, ...]) -> list[Tensor]:
        terms = view.valid, view.image, view.image.square(), view.head
        return [torch.fft.rfftn((term * view.valid).float().flip(flip), size) for term in terms]

    def total(first: Tensor, second: Tensor) -> Tensor:
        return torch.fft.irfftn(first * second, size)[*map(slice, full)]

    in_p, p, pp, head_p = spectra(prior, ())
    in_s, s, ss, head_s = spectra(scan, (0, 1, 2))
    n, sum_p, sum_s = total(in_p, in_s).clamp(min=1), total(p, in_s), total(in_p, s)
    covariance = total(p, s) - sum_p * sum_s / n
    variances = (total(pp, in_s) - sum_p**2 / n) * (total(in_p, ss) - sum_s**2 / n)
    overlap = total(head_p, head_s)
    correlation = covariance / variances.clamp(min=1e-6).sqrt()
    return correlation * overlap_weight(overlap) * (overlap > 0.5 + 0.1 * overlap.max())


def overlap_weight(overlap: Tensor) -> Tensor:
    """A discount on overlaps far below the largest, because small ones correlate by chance."""
    return (overlap / (0.4 * overlap.max()).clamp(min=1e-6)).clamp(0, 1).sqrt()


def _local_maximum(values: Tensor) -> Tensor:
    """The largest of each voxel's 3×3×3 neighbours."""
    for _ in range(3):
        values = F.pad(values, (0, 0, 0, 0, 1, 1))
        values = values[:-2].maximum(values[1:-1]).maximum(values[2:]).movedim(0, -1)
    return values
