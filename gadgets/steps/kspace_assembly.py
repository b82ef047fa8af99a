"""Collecting a scan's lines, and building its volumes with the parts in `gadgets.assembly`."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from gadgets.assembly import limits, refusals
from gadgets.assembly.centre_watch import CentreWatch
from gadgets.assembly.conventions import is_siemens
from gadgets.assembly.gather import gather
from gadgets.assembly.lines import LineCollector, Lines
from gadgets.assembly.noise_level import NoiseLevel
from gadgets.assembly.plan import PlannedVolume, plan_volumes
from gadgets.assembly.references import Source
from gadgets.context import Context
from gadgets.items import Draft, Frame, Measurement, Readouts, Reference, Rewhitening
from gadgets.report import Report
from lggs_core.geometry import Grid
from lggs_core.kspace import KSpace


@dataclass(frozen=True)
class Assembler:
    """The fields are the properties of `KSpaceAssembly`."""

    fourier_sign: str
    mirror: str
    memory_limit_gb: float

    def assemble(self, items: Iterable[object], context: Context) -> Iterator[object]:
        limits.check_header(context.header)
        refusals.refuse_multiband_parameter(context.header)
        conjugate = (
            is_siemens(context.header) if self.fourier_sign == "auto" else self.fourier_sign == "opposite"
        )
        collector = LineCollector(context.header, self.memory_limit_gb, conjugate)
        noise = NoiseLevel(context.header)
        watch = CentreWatch(context.header)

        def first_volume() -> Measurement:
            return next(self._measurements(collector.so_far(), noise, replace(context, report=Report())))

        for item in items:
            if isinstance(item, Readouts):
                collector.add(item)
                noise.add(item)
                if context.is_live and watch.has_moved_on(item.heads):
                    yield Draft(first_volume)
            elif isinstance(item, Rewhitening):
                collector.mix_coils(item.matrix)
                noise.add(item)
            else:
                yield item
        # No flag reliably says that a volume is complete, so only the end of the stream does.
        if lines := collector.finish():
            yield from self._measurements(lines, noise, context)

    def _measurements(self, lines: Lines, noise: NoiseLevel, context: Context) -> Iterator[Measurement]:
        volumes = plan_volumes(lines, context.header, self.memory_limit_gb, context.report.warn)
        is_3d = volumes[0].frame.is_3d
        last_volume = {source: n for n, volume in enumerate(volumes) for source in _sources(volume)}
        largest = max(sum(s.placement.n_bytes(lines.n_coils, is_3d) for s in _sources(v)) for v in volumes)
        limits.check_memory(largest, self.memory_limit_gb, "KSpaceAssembly")
        noise_stds = noise.of(lines, [volume.own.placement for volume in volumes], is_3d, context.report)

        self._check_sign(context)
        last_read = np.zeros(len(lines.chunks), int)
        for source, n in last_volume.items():
            np.maximum.at(last_read, lines.chunk[source.placement.numbers], n)
        built: dict[Source, KSpace] = {}

        def measurement(n: int, volume: PlannedVolume) -> Measurement:
            """A function, so that the generator keeps nothing alive that it has yielded."""
            for source in _sources(volume) - built.keys():
                built[source] = gather(lines, source.placement, is_3d)
            kspace, reference = built[volume.own], built[volume.reference]
            for source in _sources(volume):
                if last_volume[source] == n:
                    del built[source]
            for chunk in np.flatnonzero(last_read == n).tolist():
                del lines.chunks[chunk]
            counts = volume.own.placement.counts
            return Measurement(
                kspace=kspace,
                reference=Reference(
                    kspace=reference, origin=volume.reference.origin, is_own=volume.reference is volume.own
                ),
                frame=self._mirrored(volume.frame),
                noise_std=noise_stds[n] * math.sqrt(np.mean(1 / counts[counts > 0])),
                nominal_acceleration=volume.nominal_acceleration,
            )

        for n, volume in enumerate(volumes):
            yield measurement(n, volume)

    def _check_sign(self, context: Context) -> None:
        if self.fourier_sign != "auto":
            return
        header = context.header
        # Siemens' own sequences state their type, which a Pulseq file under any protocol name does not.
        if "pulseq" in f"{header.protocol} {header.sequence}".lower() or (
            is_siemens(header) and not header.sequence
        ):
            context.report.warn(
                "this may be a Pulseq or other research sequence, which sets its own gradient signs, so the "
                "image may be mirrored; check it, and set KSpaceAssembly.fourier_sign",
                "geometry",
            )

    def _mirrored(self, frame: Frame) -> Frame:
        if self.mirror == "none" or (self.mirror == "partition" and not frame.is_3d):
            return frame
        signs = [[-1 if axis == self.mirror else 1] for axis in ("partition", "phase", "read")]
        grid, recon_grid = (
            Grid.centred(each.shape, each.steps_mm * signs, each.centre_mm)
            for each in (frame.grid, frame.recon_grid)
        )
        return replace(frame, grid=grid, recon_grid=recon_grid)


def _sources(volume: PlannedVolume) -> set[Source]:
    return {volume.own, volume.reference}
