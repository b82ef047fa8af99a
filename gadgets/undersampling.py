"""Undersampling a scan after the fact."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from gadgets.items import Measurement, Reference
from gadgets.scan.context import Context
from lggs_core.errors import LggsError


@dataclass(frozen=True, slots=True, kw_only=True)
class Undersampling:
    """Drop lines from a fully sampled scan, for a study. The result is never stored as a prior."""

    takes: ClassVar[tuple[type, ...]] = (Measurement,)
    gives: ClassVar[tuple[type, ...]] = (Measurement,)
    rehearses: ClassVar[bool] = True

    acceleration: int = 1
    """Keep one line in this many (a CAIPI lattice in 3D). At 1 every scan passes unchanged."""

    acs_lines: int = 24
    """Central lines kept as well, along each phase direction."""

    def __post_init__(self) -> None:
        if not 1 <= self.acceleration <= 64:
            raise ValueError(f"acceleration must be from 1 to 64, got {self.acceleration}")
        if self.acs_lines < 6:
            raise ValueError(f"acs_lines must be at least 6, got {self.acs_lines}")

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        for item in items:
            yield self._undersample(item) if isinstance(item, Measurement) and self.acceleration > 1 else item

    def _undersample(self, full: Measurement) -> Measurement:
        from lggs_core.sampling import acs_mask, regular_mask

        if not full.is_fully_sampled:
            raise LggsError("this scan is undersampled already: set Undersampling.acceleration to 1")
        shape, is_3d = full.kspace.mask.shape[1:], full.geometry.is_3d
        kspace = full.kspace.select(
            regular_mask(shape, self.acceleration, is_3d) | acs_mask(shape, self.acs_lines, is_3d)
        )
        return replace(
            full,
            kspace=kspace,
            reference=Reference(kspace=kspace, origin=full.geometry.counters, is_own=True),
            nominal_acceleration=self.acceleration,
            retrospective=True,
        )
