"""The classical baseline."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from gadgets.items import Calibrated, Reconstruction
from gadgets.scan.context import Context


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
        for item in items:
            if isinstance(item, Calibrated):
                yield from self._reconstruct(item, context)
            else:
                yield item

    def _reconstruct(self, item: Calibrated, context: Context) -> Iterator[Reconstruction]:
        from gadgets.finishing import finish, provenance_of
        from lggs_core.compressed_sensing import l1_wavelet
        from lggs_core.espirit import low_resolution_magnitude
        from lggs_core.inference import Solution
        from lggs_core.normalisation import intensity_scale

        measurement, kspace = item.measurement, item.measurement.kspace
        weight, n_iterations = (0, 1) if measurement.is_fully_sampled else (self.weight, self.n_iterations)
        blurred = low_resolution_magnitude(item.acs, kspace.mask.shape[1:])
        scale = intensity_scale(blurred) or 1
        if not measurement.reference.is_own:  # another contrast says nothing of this one's brightness
            blurred = low_resolution_magnitude(kspace.central(item.acs.shape[2:]), kspace.mask.shape[1:])
            blurred *= measurement.nominal_acceleration

        def planes() -> Iterator[Solution]:
            for n, (mask, acs) in enumerate(zip(kspace.mask, item.acs, strict=True)):
                data = kspace.dense(slice(n, n + 1))[0]
                image, residual = l1_wavelet(data / scale, mask, acs / scale, weight, n_iterations)
                yield Solution(scale * image[None], residual[None] * (scale / measurement.noise_std) ** 2)
                context.progress("Compressed sensing", n + 1, len(item.acs))

        method = "coil combination" if measurement.is_fully_sampled else "L1-wavelet compressed sensing"
        return finish(planes(), measurement, provenance_of(measurement, method), blurred, is_completed=False)
