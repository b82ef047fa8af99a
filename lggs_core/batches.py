"""Working through a stack of planes a few at a time, which bounds memory and fills every core."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")

BATCH_PIXELS = {"cpu": 2**15, "cuda": 2**21}
"""A CPU is fastest while a batch stays in its cache; a GPU needs a large one to be busy."""

Progress = Callable[[int, int], None]
"""Told how many planes are done, and their total."""


def silent(done: int, total: int) -> None:
    pass


def map_planes(
    work: Callable[[slice], T], shape: tuple[int, ...], device: torch.device, progress: Progress = silent
) -> list[T]:
    """`work` on each batch of a (plane, row, column) stack, in order.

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
    try:
        results = []
        for batch, result in zip(batches, pool.map(torch.no_grad()(work), batches), strict=True):
            results.append(result)
            progress(batch.stop, n_planes)
        return results
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(n_threads)  # the workers' setting is also the default of new threads
