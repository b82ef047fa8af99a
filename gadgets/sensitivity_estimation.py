"""Coil maps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Literal

from gadgets.items import Calibrated, Counters, Encoded
from gadgets.scan.context import Context

if TYPE_CHECKING:
    from torch import Tensor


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
                    latest[origin.stack] = origin, self._coil_maps(item, context)
                item = _encoded(item, latest[origin.stack][1], context)
            yield item

    def _coil_maps(self, item: Calibrated, context: Context) -> Tensor:
        from lggs_core.calibration import estimate_maps, without_echo_phase
        from lggs_core.espirit import CALIBRATION_SIZE

        geometry, progress = item.measurement.geometry, partial(context.progress, "Coil maps")
        acs = without_echo_phase(item.acs, geometry.echo) if geometry.is_3d else item.acs
        size = max(CALIBRATION_SIZE, *acs.shape[2 : 4 if geometry.is_3d else 3])  # a readout is cropped
        settings = item.measurement.noise_std, self.threshold, self.n_sets, context.device, size
        maps = context.once(estimate_maps, acs, *settings, progress=progress)
        if maps.shape[1] > 1 and self.n_sets == "auto":
            sentence = "the head is larger than the field of view and folds over; using two sets of maps"
            context.report.warn(sentence, "fold-over")
        return maps


def _encoded(item: Calibrated, maps: Tensor, context: Context) -> Encoded:
    """With the low-resolution image that the `maps` give."""
    import torch

    from lggs_core.calibration import blurred_image, calibration_windows, in_phase_with
    from lggs_core.fourier import hann
    from lggs_core.hollow import estimated_block, with_estimated_centre
    from lggs_core.kspace import to_volume
    from lggs_core.problem import Encoding
    from lggs_core.volume import LowResImage, Volume

    measurement, kspace, is_3d = item.measurement, item.measurement.kspace, item.measurement.geometry.is_3d
    shape = tuple(kspace.mask.shape[1:])
    if is_own := measurement.reference.is_own:
        rows, columns = calibration_windows(item.acs.shape[2:], shape, is_3d)
    else:
        kspace = with_estimated_centre(Encoding(kspace, maps, context.device), item.acs, is_3d)
        block = estimated_block(shape, is_3d)
        maps, (rows, columns) = in_phase_with(maps, kspace.central(block)), map(hann, shape, block)
    window, whole = torch.outer(rows, columns), torch.ones(len(maps))
    blurred = context.once(blurred_image, kspace.select(window > 0), maps, window, context.device)
    windows = (rows, columns, whole) if is_3d else (whole, rows, columns)
    low_res = LowResImage(Volume(to_volume(blurred, is_3d), measurement.geometry.grid), windows)
    return Encoded(measurement=measurement, maps=maps, low_res=low_res, filled=None if is_own else kspace)
