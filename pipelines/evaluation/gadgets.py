"""The two gadgets that only an evaluation needs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch

from gadgets.finishing import finish, provenance_of
from gadgets.items import Calibrated, Counters, Measurement, Reconstruction, Reference
from gadgets.scan.context import Context
from lggs_core.errors import LggsError
from lggs_core.fourier import centre, ifft
from lggs_core.inference import Solution
from lggs_core.kspace import KSpace, to_planes
from lggs_core.registration import resample
from lggs_core.simulation.lesions import with_change
from lggs_core.volume import Volume


@dataclass(frozen=True, kw_only=True)
class Excerpt:
    """Pass on only the first volume of a fully sampled scan, with all its slabs."""

    takes: ClassVar[tuple[type, ...]] = (Measurement,)
    gives: ClassVar[tuple[type, ...]] = (Measurement,)

    n_slices: int | None = None
    """Keep only the central slices of a 2D scan."""

    change: Volume | None = None
    """Insert this relative change of the tissue."""

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        first: Counters | None = None
        for item in items:
            if not isinstance(item, Measurement):
                yield item
                continue
            geometry = item.geometry
            counters = replace(geometry.counters, stack=0) if geometry.is_3d else geometry.counters
            if counters == (first := first or counters):
                yield self._excerpt(item, context)
            else:
                context.report.warn(
                    "of its echoes, repetitions or stacks, only the first is evaluated", "settings"
                )

    def _excerpt(self, full: Measurement, context: Context) -> Measurement:
        kspace, geometry = full.kspace, full.geometry
        if not full.is_fully_sampled:
            raise LggsError(
                f"this scan is undersampled already ({full.effective_acceleration:.1f}× effective), "
                "so there is no true image to compare with: give fully sampled scans only"
            )
        if self.n_slices and geometry.is_3d:
            context.report.warn(
                "--slices is ignored, since a 3D scan's slices are encoded together", "settings"
            )
        elif self.n_slices and self.n_slices < len(kspace.mask):
            kept = centre(len(kspace.mask), self.n_slices)
            kspace = KSpace(kspace.samples[kept], kspace.mask[kept])
            grid = geometry.grid.slices(kept.start, self.n_slices)
            recon_grid = geometry.recon_grid.slices(kept.start, self.n_slices)
            geometry = replace(geometry, grid=grid, recon_grid=recon_grid)
        if self.change:
            change, _ = resample(self.change, geometry.grid, np.eye(4))
            kspace = with_change(kspace, to_planes(change, geometry.is_3d))
        reference = Reference(kspace=kspace, origin=geometry.counters, is_own=True)
        return replace(full, kspace=kspace, reference=reference, geometry=geometry)


@dataclass(frozen=True)
class ZeroFilling:
    """The coils' root sum of squares, with zeros for the missing lines."""

    takes: ClassVar[tuple[type, ...]] = (Calibrated,)
    gives: ClassVar[tuple[type, ...]] = (Reconstruction,)

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        for item in items:
            if not isinstance(item, Calibrated):
                yield item
                continue
            kspace = item.measurement.kspace
            planes = (ifft(kspace.dense(slice(n, n + 1))) for n in range(len(kspace.mask)))
            image = torch.cat([plane.abs().norm(dim=1) for plane in planes])
            provenance = provenance_of(item.measurement, "zero-filled")
            yield from finish(
                [Solution(image.to(torch.cfloat))], item.measurement, provenance, image, is_completed=True
            )
