"""Fewer coils, for speed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from gadgets.items import Measurement
from gadgets.scan.context import Context


@dataclass(frozen=True, slots=True, kw_only=True)
class CoilCompression:
    """Reduce each plane to its strongest virtual coils."""

    takes: ClassVar[tuple[type, ...]] = (Measurement,)
    gives: ClassVar[tuple[type, ...]] = (Measurement,)
    rehearses: ClassVar[bool] = True

    n_coils: int = 12
    """Virtual coils to keep. A scan with no more than this is left unchanged."""

    def __post_init__(self) -> None:
        if self.n_coils < 1:
            raise ValueError(f"n_coils must be at least 1, got {self.n_coils}")

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        for item in items:
            if isinstance(item, Measurement) and item.kspace.n_coils > self.n_coils:
                item = self._compress(item)
            yield item

    def _compress(self, measurement: Measurement) -> Measurement:
        from lggs_core.compression import coil_basis
        from lggs_core.espirit import CALIBRATION_SIZE

        # The basis depends on the reference lines alone, so volumes that share them can share maps.
        lines = measurement.reference.kspace
        basis = coil_basis(lines.central((CALIBRATION_SIZE, CALIBRATION_SIZE)).flatten(2), self.n_coils)
        kspace = measurement.kspace.mix_coils(basis)
        lines = kspace if lines is measurement.kspace else lines.mix_coils(basis)
        return replace(measurement, kspace=kspace, reference=replace(measurement.reference, kspace=lines))
