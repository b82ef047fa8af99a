"""Coil maps."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

import torch
from torch import Tensor

from gadgets.context import Context
from gadgets.items import Calibrated, Counters, Encoded
from lggs_core.calibration import (
    adapt_to_contrast,
    blurred_image,
    calibration_windows,
    estimate_maps,
    without_echo_phase,
)
from lggs_core.kspace import to_volume
from lggs_core.problem import Encoding
from lggs_core.sampling import effective_acceleration
from lggs_core.volume import Preview, Volume

MOST_WITHOUT_CENTRE = 4.5
"""Above this rate, the coils alone must separate the strong low frequencies, and a head array cannot."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SensitivityEstimation:
    """Estimate coil maps by ESPIRiT, in the phase that makes the blurred image real and positive."""

    takes: ClassVar[tuple[type, ...]] = (Calibrated,)
    gives: ClassVar[tuple[type, ...]] = (Encoded,)
    rehearses: ClassVar[bool] = True

    n_sets: Literal["auto", "1", "2"] = "auto"
    """Sets of maps. "auto" adds a second where the head is larger than the field of view."""

    threshold: float = 0.02
    """Singular values of the calibration matrix below this share of the largest count as noise."""

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 1:
            raise ValueError(f"threshold must lie between 0 and 1, got {self.threshold}")

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        latest: dict[int, tuple[Counters, Tensor]] = {}  # by stack, for later echoes and repetitions
        for item in items:
            if isinstance(item, Calibrated):
                origin = item.measurement.reference.origin
                if origin.stack not in latest or latest[origin.stack][0] != origin:
                    latest[origin.stack] = origin, self._maps(item, context)
                item = _encode(item, latest[origin.stack][1], context)
            yield item

    def _maps(self, item: Calibrated, context: Context) -> Tensor:
        frame, progress = item.measurement.frame, partial(context.progress, "Coil maps")
        acs = without_echo_phase(item.acs, frame.echo) if frame.is_3d else item.acs
        settings = item.measurement.noise_std, self.threshold, self.n_sets, context.device
        maps = context.once(estimate_maps, acs, *settings, progress=progress)
        if maps.shape[1] > 1 and self.n_sets == "auto":
            context.report.warn(
                "the head is larger than the field of view and folds over; using two sets of maps"
            )
        return maps


def _encode(item: Calibrated, maps: Tensor, context: Context) -> Encoded:
    measurement, frame, kspace = item.measurement, item.measurement.frame, item.measurement.kspace
    n_planes, *shape = kspace.mask.shape
    rows, columns = calibration_windows(item.acs.shape[2:], tuple(shape), frame.is_3d)
    window = torch.outer(rows, columns)
    if measurement.reference.is_own:
        blurred = context.once(blurred_image, kspace.select(window > 0), maps, window, context.device)
    else:
        blurred, maps = adapt_to_contrast(Encoding(kspace, maps, context.device), window)
        if not frame.is_3d and effective_acceleration(kspace.mask, is_3d=False) > MOST_WITHOUT_CENTRE:
            context.report.warn("beyond 4× without embedded reference lines, expect residual aliasing")
    whole = torch.ones(n_planes)
    windows = (rows, columns, whole) if frame.is_3d else (whole, rows, columns)
    preview = Preview(Volume(to_volume(blurred, frame.is_3d), frame.grid), windows)
    return Encoded(measurement=measurement, maps=maps, preview=preview)
