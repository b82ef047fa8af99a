"""Showing what has changed since the prior."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from gadgets.image_check import ImageCheck
from gadgets.items import ExtraSeries, Reconstruction
from gadgets.scan.context import Context
from gadgets.scan.report import Report
from prior_store.labels import CHANGE, PRIOR

if TYPE_CHECKING:
    from torch import Tensor

    from lggs_core.change import Comparison

LEAST_SCALE = 4
"""Of the change's integers. It is seldom exceeded, so echoes and repetitions stay in one series."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """Subtract the prior from a guided image. It stands between the network and `ImageCheck`."""

    takes: ClassVar[tuple[type, ...]] = (Reconstruction,)
    gives: ClassVar[tuple[type, ...]] = (Reconstruction, ExtraSeries)

    series: bool = False
    """Give the series `prior`, matched to the image, and `change`: a subtraction image, and no diagnosis."""

    def link(self, chain: Iterable[object]) -> None:
        first = next(each for each in chain if each is self or isinstance(each, ImageCheck))
        if self.series and first is not self:
            raise ValueError("list ImageCheck after it, since that drops the prior")

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        return _with_series(items, context.report) if self.series else iter(items)


def _with_series(items: Iterable[object], report: Report) -> Iterator[object]:
    """If any volume is guided, all get both series, so that slabs join and echoes stay in step."""
    from lggs_core.change import uncompared

    magnitudes: list[Tensor] = []
    waiting: list[tuple[Reconstruction, Comparison | None]] = []
    is_any_guided = False
    for item in items:
        yield item
        if isinstance(item, Reconstruction):
            magnitudes.append(item.volume.data.abs())
            if sum(map(len, magnitudes)) == item.geometry.recon_grid.shape[0]:
                waiting.append((replace(item, fit=None), _compared(magnitudes, item)))
                is_any_guided |= waiting[-1][1] is not None
                magnitudes = []
        del item  # it holds the k-space, which must be gone before the next volume's is made
        while is_any_guided and waiting:
            last, found = waiting.pop(0)
            yield from _series(last, found or uncompared(last.geometry.recon_grid.shape), report)
    if waiting:
        because = waiting[0][0].provenance.unguided_because
        report.warn(f"there is no change series, as the scan was not guided: {because}", "prior")


def _compared(magnitudes: list[Tensor], last: Reconstruction) -> Comparison | None:
    import torch

    from gadgets.finishing import prior_on_recon_grid
    from lggs_core.change import compare

    if not (last.fit and last.fit.prior):
        return None
    prior, valid = prior_on_recon_grid(last.fit.prior, last.geometry)
    return compare(torch.cat(magnitudes), prior.data, valid.data, prior.grid.spacing_mm)


def _series(last: Reconstruction, found: Comparison, report: Report) -> Iterator[ExtraSeries]:
    from lggs_core.volume import Volume

    if percent := round(100 * found.unreached):
        report.warn(
            f"the prior misses {percent}% of a volume's tissue: the change series is hatched there, "
            "and cannot show a change",
            "prior",
        )
    peak = max(LEAST_SCALE, float(found.change.abs().max()))
    for name, data, top in (PRIOR, found.prior, last.full_scale), (CHANGE, found.change, peak):
        volume = Volume(data, last.geometry.recon_grid)
        yield ExtraSeries(
            name=name, volume=volume, geometry=last.geometry, provenance=last.provenance, full_scale=top
        )
