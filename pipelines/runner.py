"""Running one scan through a pipeline, wherever its readouts come from.

Only the end of the stream completes a scan, but a live one leaves time to spare. Once its calibration data
look complete, the gadgets that agree to it make an early pass over the lines so far. All that they give,
report or refuse is thrown away. What remains is their slow results in the context's cache, which the final
pass finds there if its inputs turn out identical.
"""

import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import pairwise

from gadgets.items import Image, Readouts, ScanSoFar
from gadgets.scan.context import Context
from gadgets.scan.report import Report
from pipelines.loading.loader import Pipeline


def run(pipeline: Pipeline, readouts: Iterable[Readouts], context: Context) -> Iterator[Image]:
    """The images, in parts as they finish.

    Once all have been taken, the exam is stored and the report in `context` is complete. A caller that
    delivers them only later does both inside `context.delivery.under_way()`, which the storing waits for.
    """
    waited = dict.fromkeys(["(reading)", *pipeline], 0.0)
    stream = _timed(fingerprinted(readouts, context), waited, "(reading)")
    with context.delivery.under_way(), ExitStack() as stages:
        for name, gadget in pipeline.items():
            items = gadget(stream, context)
            if isinstance(items, Generator):  # after an error further on, it may still hold threads
                stages.callback(items.close)
            stream = _timed(items, waited, name)
        for item in stream:
            if isinstance(item, Image):
                yield item
            elif isinstance(item, ScanSoFar):
                _early_pass(pipeline, item, context)
    # Waiting for a gadget includes waiting for all before it.
    for name, (before, until) in zip(waited, pairwise([0, *waited.values()]), strict=True):
        context.report.seconds[name] = round(until - before, 3)


def _early_pass(pipeline: Pipeline, scan: ScanSoFar, context: Context) -> None:
    start = time.perf_counter()
    aside = replace(context, is_early_pass=True, report=Report(), progress=lambda step, done, total: None)
    with suppress(Exception):  # half a scan must not fail the whole; a true fault recurs in the final pass
        stream: Iterable[object] = [scan.assemble()]
        for gadget in pipeline.values():
            if getattr(gadget, "rehearses", False):
                stream = gadget(stream, aside)
        list(stream)
    seconds = context.report.seconds
    seconds["(early pass)"] = round(seconds.get("(early pass)", 0) + time.perf_counter() - start, 3)


def fingerprinted(readouts: Iterable[Readouts], context: Context) -> Iterator[Readouts]:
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
