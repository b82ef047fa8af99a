"""Fewer coils, for speed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from gadgets.context import Context
from gadgets.items import Measurement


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
        from gadgets.steps.coil_compression import compress

        for item in items:
            if isinstance(item, Measurement) and item.kspace.n_coils > self.n_coils:
                item = compress(item, self.n_coils)
            yield item
