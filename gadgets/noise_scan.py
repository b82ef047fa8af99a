"""A scan's noise lines, and what they say about the noise of its imaging lines."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from gadgets.assembly import flags, limits
from gadgets.header import Header
from gadgets.items import Readouts
from lggs_core.errors import LggsError
from lggs_core.noise import covariance

DEFAULT_NOISE_BANDWIDTH = 0.793


@dataclass(frozen=True, eq=False, kw_only=True)
class NoiseScan:
    covariance: Tensor
    """(coil, coil), complex128."""

    n_samples: int
    dwell_us: float
    """Zero if unknown."""

    bandwidth: float
    """The mean noise power over the band relative to its middle; the receiver's filter weakens the edges."""

    def covariance_at(self, dwell_us: float) -> Tensor:
        """The covariance in the middle of the band, for samples of another dwell time."""
        if not (dwell_us and self.dwell_us):
            return self.covariance
        return self.covariance * self.dwell_us / dwell_us / self.bandwidth


class NoiseCollector:
    def __init__(self, header: Header) -> None:
        stated = header.noise_bandwidth or 0
        self._bandwidth = stated if 0 < stated <= 2 else DEFAULT_NOISE_BANDWIDTH
        self._sums: dict[tuple[int, float], Tensor] = {}
        self._n_samples: dict[tuple[int, float], int] = defaultdict(int)

    def add(self, block: Readouts) -> None:
        is_noise = flags.has(block.heads, flags.NOISE)
        dwells_us = _dwells_us(block.heads)
        for dwell_us in np.unique(dwells_us[is_noise]):
            noise = block.data[is_noise & (dwells_us == dwell_us)]
            _, n_coils, n_samples = noise.shape
            limits.check_coils(n_coils)
            if not noise.isfinite().all():
                raise LggsError("the noise readouts contain NaN or Inf")
            kind = n_coils, float(dwell_us)
            for line in noise if noise.numel() else ():  # singly, so that rounding is the same in any block
                self._sums[kind] = self._sums.get(kind, 0) + covariance(line) * n_samples
                self._n_samples[kind] += n_samples

    def result(self, n_coils: int | None = None) -> NoiseScan | None:
        """From the commonest kind of noise line with that many coils, or with the most. None if all zero."""
        kinds = [kind for kind, total in self._sums.items() if n_coils in (None, kind[0]) and total.any()]
        if not kinds:
            return None
        kind = max(kinds, key=lambda kind: (kind[0], self._n_samples[kind], kind[1]))
        n_samples = self._n_samples[kind]
        return NoiseScan(
            covariance=self._sums[kind] / n_samples,
            n_samples=n_samples,
            dwell_us=kind[1],
            bandwidth=self._bandwidth,
        )


def imaging_dwell_us(heads: np.ndarray) -> float:
    """The one dwell time that stands for these readouts; zero if unknown."""
    dwells_us = _dwells_us(heads)[flags.is_imaging(heads)]
    return float(np.median(dwells_us)) if len(dwells_us) else 0.0


def _dwells_us(heads: np.ndarray) -> np.ndarray:
    return np.nan_to_num(heads["sample_time_us"], posinf=0).clip(min=0)
