"""One volume from the slabs of a multi-slab 3D scan."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from gadgets.context import Context
from gadgets.items import Counters, ExtraSeries, Reconstruction
from lggs_core.regrid import join_slabs


@dataclass(frozen=True, slots=True, kw_only=True)
class SlabJoining:
    """Join the slabs of a 3D scan where they tile; the nearer slab fills an overlap."""

    takes: ClassVar[tuple[type, ...]] = (Reconstruction, ExtraSeries)
    gives: ClassVar[tuple[type, ...]] = (Reconstruction, ExtraSeries)

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        groups: dict[tuple[Counters, str], list[Reconstruction | ExtraSeries]] = defaultdict(list)
        for item in items:
            if isinstance(item, Reconstruction | ExtraSeries) and item.frame.is_3d:
                groups[replace(item.frame.counters, stack=0), getattr(item, "name", "")].append(item)
            else:
                yield item
        for slabs in groups.values():
            if len(slabs) > 1 and (volume := join_slabs([slab.volume for slab in slabs])):
                # The whole is only as independent of the prior as its most guided part.
                provenance = max(
                    (s.provenance for s in slabs), key=lambda p: p.prior.generation if p.prior else -1
                )
                frame = replace(slabs[0].frame, recon_grid=volume.grid)
                top = max(slab.full_scale or 0 for slab in slabs) or None
                yield replace(slabs[0], volume=volume, frame=frame, provenance=provenance, full_scale=top)
            else:
                yield from slabs
