"""One volume from the slabs of a multi-slab 3D scan."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from gadgets.items import Counters, ExtraSeries, Reconstruction
from gadgets.scan.context import Context
from gadgets.scan.report import Provenance


@dataclass(frozen=True, slots=True, kw_only=True)
class SlabJoining:
    """Join the slabs of a 3D scan where they tile; the nearer slab fills an overlap."""

    takes: ClassVar[tuple[type, ...]] = (Reconstruction, ExtraSeries)
    gives: ClassVar[tuple[type, ...]] = (Reconstruction, ExtraSeries)

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        from lggs_core.regrid import join_slabs

        groups: dict[tuple[Counters, str], list[Reconstruction | ExtraSeries]] = defaultdict(list)
        for item in items:
            if isinstance(item, Reconstruction | ExtraSeries) and item.geometry.is_3d:
                groups[replace(item.geometry.counters, stack=0), getattr(item, "name", "")].append(item)
            else:
                yield item
        for slabs in groups.values():
            if len(slabs) > 1 and (volume := join_slabs([slab.volume for slab in slabs])):
                geometry = replace(slabs[0].geometry, recon_grid=volume.grid)
                top = max(slab.full_scale or 0 for slab in slabs) or None
                whole = replace(
                    slabs[0], volume=volume, geometry=geometry, provenance=_provenance(slabs), full_scale=top
                )
                # The first slab's fit says nothing of the others, so slabs are checked before they join.
                yield replace(whole, fit=None) if isinstance(whole, Reconstruction) else whole
            else:
                yield from slabs


def _provenance(slabs: list[Reconstruction | ExtraSeries]) -> Provenance:
    """That of the most guided slab, as the whole is no more independent than it, but covering all slabs."""
    most = max(
        (slab.provenance for slab in slabs), key=lambda each: each.prior.generation if each.prior else -1
    )
    coverage = sum(slab.provenance.prior.coverage for slab in slabs if slab.provenance.prior) / len(slabs)
    return replace(most, prior=most.prior and replace(most.prior, coverage=coverage))
