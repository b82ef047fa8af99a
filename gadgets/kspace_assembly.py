"""From readouts to the k-space of whole volumes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

from gadgets.assembly import limits
from gadgets.context import Context
from gadgets.items import Measurement, Readouts


@dataclass(frozen=True, kw_only=True)
class KSpaceAssembly:
    """Sort the readouts of a Cartesian scan into volumes, each with its geometry and its reference lines."""

    takes: ClassVar[tuple[type, ...]] = (Readouts,)
    gives: ClassVar[tuple[type, ...]] = (Measurement,)

    fourier_sign: Literal["auto", "standard", "opposite"] = "auto"
    """standard: the image is the inverse FFT of the data. opposite: that would mirror it on every encoded
    axis. auto: opposite for Siemens, standard for the rest. Confirm it with a phantom on each scanner."""

    mirror: Literal["none", "read", "phase", "partition"] = "none"
    """One axis whose gradient ran against its stated direction, as may happen in a Pulseq sequence."""

    memory_limit_gb: float = limits.MEMORY_LIMIT_GB
    """Refuse a scan that needs more than this, or than the machine has, for its samples and its images."""

    def __post_init__(self) -> None:
        if not self.memory_limit_gb > 0:
            raise ValueError(f"memory_limit_gb must be positive, got {self.memory_limit_gb}")

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        from gadgets.steps.kspace_assembly import Assembler

        return Assembler(self.fourier_sign, self.mirror, self.memory_limit_gb).assemble(items, context)
