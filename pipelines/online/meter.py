"""Counting one scan's memory against the server's, as it passes through its pipeline."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from gadgets.items import Measurement, Readouts
from gadgets.scan.context import Context
from gadgets.scan.limits import image_bytes
from pipelines.online.capacity import Capacity
from pipelines.online.connection import Connection


@dataclass(frozen=True)
class Meter:
    """As a gadget, it holds each volume back until there is room for its images."""

    takes: ClassVar[tuple[type, ...]] = (Measurement,)
    gives: ClassVar[tuple[type, ...]] = (Measurement,)
    rehearses: ClassVar[bool] = True

    capacity: Capacity
    scan: Connection

    def counted(self, blocks: Iterable[Readouts]) -> Iterator[Readouts]:
        for block in blocks:
            self.capacity.hold_raw(self.scan, block.data.nbytes + block.headers.nbytes)
            yield block

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        shapes: list[tuple[int, ...]] = []  # finished images are kept until the scan ends
        for item in items:
            if isinstance(item, Measurement):
                geometry = item.geometry
                shapes.append(geometry.recon_grid.shape)
                n_bytes = image_bytes([geometry.grid.shape], shapes, item.kspace.n_coils, geometry.is_3d)
                with self.capacity.holding_images(self.scan, n_bytes, may_wait=not context.is_early_pass):
                    yield item
            else:
                yield item
            del item  # or the k-space would stay in memory while the next volume is made
