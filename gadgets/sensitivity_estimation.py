"""Coil maps."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from gadgets.context import Context
from gadgets.items import Calibrated, Counters, Encoded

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
        from gadgets.steps.sensitivity_estimation import coil_maps, encode

        latest: dict[int, tuple[Counters, Tensor]] = {}  # by stack, for later echoes and repetitions
        for item in items:
            if isinstance(item, Calibrated):
                origin = item.measurement.reference.origin
                if origin.stack not in latest or latest[origin.stack][0] != origin:
                    latest[origin.stack] = origin, coil_maps(item, self.threshold, self.n_sets, context)
                item = encode(item, latest[origin.stack][1], context)
            yield item
