"""Whether an image explains the lines that it was made from. No truth is needed, but several coils are.

A still head leaves noise, and a few percent of each line that the coil maps get wrong. Motion, a spike or
lines of another image leave far more in some lines, since no one image gives them in every coil at once.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from lggs_core.kspace import KSpace

TOLERANCE = 0.1
"""Of a line's amplitude. The worst line of a still, real scan misses by 0.08."""

MOST_NOISE = 8
"""Over the stated variance. More than this in the quietest lines is misfit too."""

MARGIN = 4
"""Samples at the rim of what was measured. Coil maps spread signal across it, so no image explains them."""


class Misfit(NamedTuple):
    """Amplitudes beyond the noise, as shares of the signal."""

    total: float
    outlying: float
    """Only of the lines that miss by more than `TOLERANCE`."""

    n_outlying: int


def interior(measured: Tensor) -> Tensor:
    """(row, column), bool: `measured` without a `MARGIN`."""
    rows, columns = (min(MARGIN, n // 4) for n in measured.shape)
    outside = F.pad((~measured).float()[None], (columns, columns, rows, rows), value=1)
    along_rows = F.max_pool2d(outside, (2 * rows + 1, 1), 1)
    return F.max_pool2d(along_rows, (1, 2 * columns + 1), 1)[0] == 0


def sample_energy(kspace: KSpace, noise_std: float) -> Tensor:
    """(plane, row, column): |y|² over the noise variance, summed over the coils."""
    parts = ((torch.view_as_real(plane) * (1 / noise_std)).square_().sum(0) for plane in kspace.samples)
    energy = [torch.add(*each.unbind(-1)) for each in parts]
    return KSpace(torch.stack(energy)[:, None], kspace.mask).dense()[:, 0]


def misfit(residual: Tensor, signal: Tensor, n_samples: Tensor, n_coils: int, least_signal: float) -> Misfit:
    """Of one slice or slab, from each readout line's sums (partition, line) in units of the noise variance.

    A nearly empty slice is judged against `least_signal` instead of its own.
    """
    is_measured = n_samples > 0
    if not is_measured.any():
        return Misfit(0, 0, 0)
    nearby = F.max_pool2d(signal[None], 5, 1, 2)[0][is_measured]  # a line's error comes from its neighbours
    residual, n_values = residual[is_measured], n_coils * n_samples[is_measured]
    # Quiet lines show the noise even if its stated level is too low. The image has absorbed a coil's worth.
    noise = max(1.1, 1.25 * float((residual / n_values).quantile(0.3)) * n_coils / max(1, n_coils - 1))
    noise = min(noise, MOST_NOISE)
    excess = (residual - noise * (n_values + 3 * n_values.sqrt())).clamp_min(0)
    is_outlying = excess > TOLERANCE**2 * nearby
    whole = max(float(signal.sum()), least_signal, 1)
    total, outlying = (float(each.sum() / whole) ** 0.5 for each in (excess, excess[is_outlying]))
    return Misfit(total, outlying, int(is_outlying.sum()))
