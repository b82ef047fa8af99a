"""Working through a stack of planes a few at a time, which bounds memory and fills every core."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import torch

T = TypeVar("T")

BATCH_PIXELS = {"cpu": 2**15, "cuda": 2**21}
"""A CPU is fastest while a batch stays in its cache; a GPU needs a large one to be busy."""

Progress = Callable[[int, int], None]
"""Told how many planes are done, and their total."""


def silent(done: int, total: int) -> None:
    pass


def stream_planes(
    work: Callable[[slice], T], shape: tuple[int, ...], device: torch.device, progress: Progress = silent
) -> Iterator[T]:
    """`work` on each batch of a (plane, row, column) stack, in order and as it finishes.

    On a CPU each batch gets one core to itself. Threads that share one small operation instead mostly wait
    for each other, and on a busy machine by orders of magnitude.
    """
    n_planes, rows, columns = shape
    size = max(1, BATCH_PIXELS[device.type] // (rows * columns))
    batches = [slice(start, min(start + size, n_planes)) for start in range(0, n_planes, size)]
    n_threads = torch.get_num_threads()
    n_workers = n_threads if device.type == "cpu" else 1
    pool = ThreadPoolExecutor(
        n_workers, initializer=torch.set_num_threads, initargs=(n_threads // n_workers,)
    )
    # Only a few batches run ahead, so the work stops soon after its results are no longer taken.
    futures = (pool.submit(torch.no_grad()(work), batch) for batch in batches)
    try:
        started = deque(islice(futures, 2 * n_workers))
        for batch in batches:
            result = started.popleft().result()
            started.extend(islice(futures, 1))
            progress(batch.stop, n_planes)
            yield result
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(n_threads)  # the workers' setting is also the default of new threads


def map_planes(
    work: Callable[[slice], T], shape: tuple[int, ...], device: torch.device, progress: Progress = silent
) -> list[T]:
    """All results of `stream_planes`."""
    return list(stream_planes(work, shape, device, progress))
