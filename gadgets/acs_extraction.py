"""Finding the calibration data."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from gadgets.items import Calibrated, Measurement
from gadgets.scan.context import Context
from lggs_core.errors import LggsError

FEWEST_LINES = 5
MOST_LINES = 64
"""The matrix on which coil maps are kept."""


@dataclass(frozen=True, slots=True, kw_only=True)
class AcsExtraction:
    """Cut the largest fully sampled block from the centre of the reference lines."""

    takes: ClassVar[tuple[type, ...]] = (Measurement,)
    gives: ClassVar[tuple[type, ...]] = (Calibrated,)
    rehearses: ClassVar[bool] = True

    max_lines: int = 32
    """The most lines to take along each phase direction."""

    def __post_init__(self) -> None:
        if not FEWEST_LINES <= self.max_lines <= MOST_LINES:
            raise ValueError(f"max_lines must be from {FEWEST_LINES} to {MOST_LINES}, got {self.max_lines}")

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        for item in items:
            if isinstance(item, Measurement):
                item = Calibrated(measurement=item, acs=item.reference.kspace.central(self.block_of(item)))
            yield item

    def block_of(self, measurement: Measurement) -> tuple[int, int]:
        """The rows and columns of the block."""
        from lggs_core.sampling import calibration_shape

        mask = measurement.reference.kspace.mask
        shape = calibration_shape(
            mask, (self.max_lines, self.max_lines if measurement.geometry.is_3d else mask.shape[2])
        )
        # Maps that only combine coils, or that span an axis of a few voxels, can do with fewer lines.
        fewest = 1 if measurement.is_fully_sampled else FEWEST_LINES
        if any(n < min(fewest, size) for n, size in zip(shape, mask.shape[1:], strict=True)):
            raise LggsError(
                f"the scan lacks calibration data: coil maps need {fewest} adjacent "
                f"line{'s' * (fewest > 1)} at the centre of k-space, and it has {min(shape)}"
            )
        return shape
