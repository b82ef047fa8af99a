"""The classical baseline."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from gadgets.context import Context
from gadgets.items import Calibrated, Reconstruction


@dataclass(frozen=True, slots=True, kw_only=True)
class CompressedSensing:
    """Reconstruct with SigPy's ESPIRiT and L1-wavelet solver, on the CPU, with no network and no prior."""

    takes: ClassVar[tuple[type, ...]] = (Calibrated,)
    gives: ClassVar[tuple[type, ...]] = (Reconstruction,)

    weight: float = 0.002
    """Of the wavelet penalty, for an image whose foreground is near one. A fully sampled scan gets none."""

    n_iterations: int = 100
    """Of the accelerated proximal gradient method."""

    def __post_init__(self) -> None:
        if self.weight < 0:
            raise ValueError(f"weight must not be negative, got {self.weight}")
        if self.n_iterations < 1:
            raise ValueError(f"n_iterations must be at least 1, got {self.n_iterations}")

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        from gadgets.steps.compressed_sensing import reconstruct

        for item in items:
            if isinstance(item, Calibrated):
                yield from reconstruct(item, self.weight, self.n_iterations, context)
            else:
                yield item
