"""A scan's noise lines, and what they say about the noise of its imaging lines."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from gadgets.items import Readouts
from gadgets.scan import flags, limits
from gadgets.scan.header import Header
from lggs_core.errors import LggsError
from lggs_core.noise import covariance, without_spikes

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
    """It leaves out spikes, and lines far louder than most, which hold signal."""

    def __init__(self, header: Header) -> None:
        stated = header.noise_bandwidth or 0
        self._bandwidth = stated if 0 < stated <= 2 else DEFAULT_NOISE_BANDWIDTH
        # By coils and dwell time, then by octave of power, since keeping each line would have no bound.
        self._sums: dict[tuple[int, float], dict[int, _Sum]] = defaultdict(lambda: defaultdict(_Sum))

    def add(self, block: Readouts) -> None:
        is_noise = flags.has(block.headers, flags.NOISE)
        dwells_us = _dwells_us(block.headers)
        for dwell_us in np.unique(dwells_us[is_noise]):
            noise = block.data[is_noise & (dwells_us == dwell_us)]
            n_coils = noise.shape[1]
            limits.check_coils(n_coils)
            if not noise.isfinite().all():
                raise LggsError("the noise readouts contain NaN or Inf")
            for line in noise[noise.flatten(1).any(1)]:  # singly, so that rounding is the same in any block
                samples = without_spikes(line)
                own = covariance(samples)
                total = self._sums[n_coils, float(dwell_us)][math.frexp(own.trace().real)[1]]
                total.products = total.products + own * samples.shape[1]
                total.n_samples += samples.shape[1]

    def result(self, n_coils: int | None = None) -> NoiseScan | None:
        """From the commonest kind of noise line with that many coils, or with the most. None if all zero."""
        kinds = {kind: _quiet(sums) for kind, sums in self._sums.items() if n_coils in (None, kind[0])}
        if not kinds:
            return None
        kind = max(kinds, key=lambda kind: (kind[0], kinds[kind].n_samples, kind[1]))
        return NoiseScan(
            covariance=kinds[kind].products / kinds[kind].n_samples,
            n_samples=kinds[kind].n_samples,
            dwell_us=kind[1],
            bandwidth=self._bandwidth,
        )


@dataclass
class _Sum:
    products: Tensor = field(default_factory=lambda: torch.tensor(0))
    n_samples: int = 0


def _quiet(by_octave: dict[int, _Sum]) -> _Sum:
    """The total of the lines up to an octave above the lower quartile's."""
    octaves = sorted(by_octave)
    counts = np.cumsum([by_octave[octave].n_samples for octave in octaves])
    quartile = octaves[np.searchsorted(counts, counts[-1] / 4)]
    kept = [by_octave[octave] for octave in octaves if octave <= quartile + 1]
    return _Sum(torch.stack([each.products for each in kept]).sum(0), sum(each.n_samples for each in kept))


def imaging_dwell_us(headers: np.ndarray) -> float:
    """The one dwell time that stands for these readouts; zero if unknown."""
    dwells_us = _dwells_us(headers)[flags.is_imaging(headers)]
    return float(np.median(dwells_us)) if len(dwells_us) else 0.0


def _dwells_us(headers: np.ndarray) -> np.ndarray:
    return np.nan_to_num(headers["sample_time_us"], posinf=0).clip(min=0)
