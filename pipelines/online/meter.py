"""Counting one scan's memory against the server's, as it passes through its pipeline."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from gadgets.assembly.limits import image_bytes
from gadgets.context import Context
from gadgets.items import Measurement, Readouts
from pipelines.loading.loader import Pipeline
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
            self.capacity.hold_raw(self.scan, block.data.nbytes + block.heads.nbytes)
            yield block

    def inserted(self, pipeline: Pipeline) -> Pipeline:
        """With this gadget after the first that gives volumes."""
        gadgets = list(pipeline.items())
        n_before = next((n for n, (_, each) in enumerate(gadgets, 1) if Measurement in each.gives), 0)
        return dict([*gadgets[:n_before], ("(memory)", self), *gadgets[n_before:]])

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        shapes: list[tuple[int, ...]] = []  # finished images are kept until the scan ends
        for item in items:
            if isinstance(item, Measurement):
                frame = item.frame
                shapes.append(frame.recon_grid.shape)
                n_bytes = image_bytes([frame.grid.shape], shapes, item.kspace.n_coils, frame.is_3d)
                with self.capacity.holding_images(self.scan, n_bytes, may_wait=not context.is_rehearsal):
                    yield item
            else:
                yield item
            del item  # or the k-space would stay in memory while the next volume is made
