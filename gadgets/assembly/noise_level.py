"""The noise level of a scan's lines: one if whitened, else from its noise lines, else from its edges."""

import math

import numpy as np

from gadgets.assembly.gather import Placement
from gadgets.assembly.lines import Lines
from gadgets.header import Header
from gadgets.items import Readouts, Rewhitening
from gadgets.noise_scan import NoiseCollector, imaging_dwell_us
from gadgets.report import Report
from lggs_core.noise import estimate_noise_std

N_OUTER_LINES = 256
EDGE = 3 / 8
"""Of the matrix, from its centre: the outer quarter of the lines lies beyond."""


class NoiseLevel:
    def __init__(self, header: Header) -> None:
        self._noise = NoiseCollector(header)
        self._whitened = False

    def add(self, item: Readouts | Rewhitening) -> None:
        if isinstance(item, Rewhitening) or item.whitened:
            self._whitened = True
        else:
            self._noise.add(item)

    def of(self, lines: Lines, placements: list[Placement], is_3d: bool, report: Report) -> list[float]:
        """For each volume, the root of the complex variance of one sample before averaging."""
        dwell_us = imaging_dwell_us(lines.heads)
        if self._whitened:
            std = 1.0
        elif noise := self._noise.result(lines.n_coils):
            std = math.sqrt(noise.covariance_at(dwell_us).diagonal().real.mean())
        else:
            return [_estimate(lines, placement, is_3d) for placement in placements]
        # Echoes may differ in bandwidth.
        dwells_us = [imaging_dwell_us(lines.heads[placement.numbers]) for placement in placements]
        return [std * math.sqrt(dwell_us / own) if dwell_us and own else std for own in dwells_us]


def _estimate(lines: Lines, placement: Placement, is_3d: bool) -> float:
    n_z, n_y, n_x = placement.shape
    y, z = (placement.y - n_y // 2) / n_y, is_3d * (placement.z - n_z // 2) / n_z
    radius, has_signal = np.hypot(y, z), lines.energy[placement.numbers] > 0
    order = np.lexsort((lines.counter("average", placement.numbers), placement.y, placement.z, -radius))
    outermost = placement.numbers[order[has_signal[order]]]
    # Most scans start at this edge. An estimate from it alone is final in time for a rehearsal's coil maps.
    first_edge = placement.numbers[order[(has_signal & (y <= 0) & (z <= 0) & (radius >= EDGE))[order]]]
    rounding = 1e-7 * math.sqrt(lines.energy.max() / (lines.n_coils * n_x))  # all that a simulation may have
    if not len(outermost):
        return rounding
    outermost = first_edge if len(first_edge) >= 4 else outermost[: max(1, len(outermost) // 4)]
    outermost = outermost[:N_OUTER_LINES]
    echo = lines.echo(outermost, n_x)
    measured = lines.take(outermost, n_x)[..., echo]
    n_corner = max(1, measured.shape[-1] // 4)  # at the far end of an asymmetric echo
    corner = measured[..., -n_corner:] if echo[-1] else measured[..., :n_corner]
    return max(rounding, estimate_noise_std(corner))
