"""Running one scan through a pipeline, wherever its readouts come from."""

import time
from collections.abc import Iterable, Iterator
from itertools import pairwise

from gadgets.context import Context
from gadgets.items import Image, Readouts
from pipelines.loading.loader import Pipeline


def run(pipeline: Pipeline, readouts: Iterable[Readouts], context: Context) -> Iterator[Image]:
    """The images as they finish. The report in `context` is complete once they have all been taken."""
    waited = dict.fromkeys(["(reading)", *pipeline], 0.0)
    stream = _timed(_fingerprinted(readouts, context), waited, "(reading)")
    for name, gadget in pipeline.items():
        stream = _timed(gadget(stream, context), waited, name)
    yield from (item for item in stream if isinstance(item, Image))
    # Waiting for a gadget includes waiting for all before it.
    for name, (before, until) in zip(waited, pairwise([0, *waited.values()]), strict=True):
        context.report.seconds[name] = round(until - before, 3)


def _fingerprinted(readouts: Iterable[Readouts], context: Context) -> Iterator[Readouts]:
    for block in readouts:
        context.fingerprint.add(block.data.numpy())
        yield block


def _timed(items: Iterable[object], waited: dict[str, float], name: str) -> Iterator[object]:
    start = time.perf_counter()
    for item in items:
        waited[name] += time.perf_counter() - start
        yield item
        del item  # or the k-space would stay in memory while the next volume is made
        start = time.perf_counter()
    waited[name] += time.perf_counter() - start
