"""The noise level of a scan's lines: as measured, unless its edges refute that or nothing was measured."""

import math

import numpy as np
import torch
from torch import Tensor

from gadgets.items import Readouts, Rewhitening
from gadgets.kspace_assembly.gather import Placement
from gadgets.kspace_assembly.lines import Lines
from gadgets.noise_whitening.scan import NoiseCollector, imaging_dwell_us
from gadgets.scan.header import Header
from gadgets.scan.report import Report
from lggs_core.noise import coil_levels, estimate_noise_std, is_white

N_OUTER_LINES = 256
EDGE = 3 / 8
"""Of the matrix, from its centre: the outer quarter of the lines lies beyond."""

TOLERANCE = 2
"""The factor by which the data's noise may differ from the measured one."""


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
        dwell_us = imaging_dwell_us(lines.headers)
        if self._whitened:
            std = 1.0
        elif noise := self._noise.result(lines.n_coils):
            std = math.sqrt(noise.covariance_at(dwell_us).diagonal().real.mean())
        else:
            return [_estimate(lines, placement, is_3d) for placement in placements]
        # Echoes may differ in bandwidth.
        dwells_us = [imaging_dwell_us(lines.headers[placement.numbers]) for placement in placements]
        stds = [std * math.sqrt(dwell_us / own) if dwell_us and own else std for own in dwells_us]
        factor = self._correction(lines, placements[0], is_3d, stds[0], report)
        return [factor * each for each in stds]

    def _correction(
        self, lines: Lines, placement: Placement, is_3d: bool, std: float, report: Report
    ) -> float:
        """What the measured `std` must be multiplied by; exactly one unless the data rule it out.

        Outer lines hold signal too. So weak ones refute a measurement, and strong ones only if white.
        """
        outer, corner = (each / std for each in _outer_samples(lines, placement, is_3d))
        n_samples = len(outer) * outer.shape[-1]
        if n_samples < 4 * lines.n_coils or not len(levels := coil_levels(outer)):
            return 1.0
        # Of whole lines, which a receiver's filter or padding with zeros hardly weakens, unlike a corner.
        at_most = float(levels.median() if self._whitened else levels.square().mean().sqrt())
        factor = 1.0
        if at_most < 1 / TOLERANCE or (at_most > TOLERANCE and is_white(corner, len(levels))):
            estimate = estimate_noise_std(corner) * math.sqrt(lines.n_coils / len(levels))
            estimate = min(max(estimate, at_most / 4), at_most)
            if not 1 / TOLERANCE < estimate < TOLERANCE:
                factor = estimate
                report.warn(
                    f"the noise measurement is {max(factor, 1 / factor):,.1f} times "
                    f"{'stronger' if factor < 1 else 'weaker'} than the data's noise, whose level is used",
                    "noise",
                )
        by_chance = 1 - math.sqrt(lines.n_coils / n_samples)  # Marchenko-Pastur
        if self._whitened and levels[0] < factor * by_chance / TOLERANCE**2:
            report.warn(
                "in some coils the noise measurement is far above the data, as if it held signal, so they "
                "are weighted wrongly and the image may be shaded",
                "noise",
                "severe",
            )
        return factor


def _estimate(lines: Lines, placement: Placement, is_3d: bool) -> float:
    # All that a simulation may have.
    rounding = 1e-7 * math.sqrt(lines.energy.max() / (lines.n_coils * placement.shape[2]))
    _, corner = _outer_samples(lines, placement, is_3d)
    return max(rounding, estimate_noise_std(corner)) if len(corner) else rounding


def _outer_samples(lines: Lines, placement: Placement, is_3d: bool) -> tuple[Tensor, Tensor]:
    """Each (line, coil, sample): lines far from the centre, and the part of them that is farthest."""
    n_z, n_y, n_x = placement.shape
    y, z = (placement.y - n_y // 2) / n_y, is_3d * (placement.z - n_z // 2) / n_z
    radius, has_signal = np.hypot(y, z), lines.energy[placement.numbers] > 0
    order = np.lexsort((lines.counter("average", placement.numbers), placement.y, placement.z, -radius))
    outermost = placement.numbers[order[has_signal[order]]]
    # Most scans start at this edge. An estimate from it alone is final in time for the early pass's maps.
    first_edge = placement.numbers[order[(has_signal & (y <= 0) & (z <= 0) & (radius >= EDGE))[order]]]
    if not len(outermost):
        return torch.empty(0), torch.empty(0)
    outermost = first_edge if len(first_edge) >= 4 else outermost[: max(1, len(outermost) // 4)]
    outermost = outermost[:N_OUTER_LINES]
    echo = lines.echo(outermost, n_x)
    measured = lines.take(outermost, n_x)[..., echo]
    n_corner = max(1, measured.shape[-1] // 4)  # at the far end of an asymmetric echo
    return measured, measured[..., -n_corner:] if echo[-1] else measured[..., :n_corner]
