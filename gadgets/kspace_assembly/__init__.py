"""From readouts to the k-space of whole volumes.

The gadget collects the `lines` as they arrive. At the end, `plan` decides and checks what goes where, with
the help of the other modules here, and then `volumes` builds them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Literal

from gadgets.items import Measurement, Readouts, Rewhitening, ScanSoFar
from gadgets.scan import limits
from gadgets.scan.context import Context
from gadgets.scan.header import is_siemens
from gadgets.scan.report import Report
from lggs_core.geometry import Grid

if TYPE_CHECKING:
    from gadgets.kspace_assembly.lines import Lines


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
        from gadgets.kspace_assembly.centre_watch import CentreWatch
        from gadgets.kspace_assembly.lines import LineCollector
        from gadgets.kspace_assembly.noise_level import NoiseLevel
        from gadgets.kspace_assembly.volumes import build_volumes

        header = context.header
        sign = self.fourier_sign
        conjugate = is_siemens(header.vendor) if sign == "auto" else sign == "opposite"
        collector = LineCollector(header, self.memory_limit_gb, conjugate)
        noise, watch = NoiseLevel(header), CentreWatch(header)

        def volumes(lines: Lines, context: Context) -> Iterator[Measurement]:
            built = build_volumes(lines, noise, self.memory_limit_gb, context)
            return map(partial(self._oriented, context=context), built)

        for item in items:
            if isinstance(item, Readouts):
                collector.add(item)
                noise.add(item)
                if context.is_live and watch.has_moved_on(item.headers):
                    yield ScanSoFar(
                        lambda: next(volumes(collector.so_far(), replace(context, report=Report())))
                    )
            elif isinstance(item, Rewhitening):
                collector.mix_coils(item.matrix)
                noise.add(item)
            else:
                yield item
        # No flag reliably says that a volume is complete, so only the end of the stream does.
        if lines := collector.finish():
            yield from volumes(lines, context)

    def _oriented(self, volume: Measurement, context: Context) -> Measurement:
        """Mirrored if the user says so, and with a warning if they should."""
        header, geometry = context.header, volume.geometry
        # Siemens' own sequences state their type, which a Pulseq file under any protocol name does not.
        is_untyped = is_siemens(header.vendor) and not header.sequence
        names_pulseq = "pulseq" in f"{header.protocol} {header.sequence}".lower()
        if self.fourier_sign == "auto" and (is_untyped or names_pulseq):
            context.report.warn(
                "this may be a Pulseq or other research sequence, which sets its own gradient signs, so the "
                "image may be mirrored; check it, and set KSpaceAssembly.fourier_sign",
                "geometry",
            )
        if self.mirror == "none" or (self.mirror == "partition" and not geometry.is_3d):
            return volume
        signs = [[-1 if axis == self.mirror else 1] for axis in ("partition", "phase", "read")]
        grid, recon_grid = (
            Grid.centred(each.shape, each.steps_mm * signs, each.centre_mm)
            for each in (geometry.grid, geometry.recon_grid)
        )
        return replace(volume, geometry=replace(geometry, grid=grid, recon_grid=recon_grid))
