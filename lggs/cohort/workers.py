"""Where a cohort's tasks run, and how many at once."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import TypeVar

from lggs.cohort.job import Job
from lggs.cohort.processes import PROCESSES, RunError

T = TypeVar("T")


class Workers:
    """This machine. Its cores are shared out among the tasks, so that the last ones get more each."""

    def __init__(self, job: Job, n_jobs: int, n_cores: int = 1) -> None:
        self.job, self._n_jobs, self._n_cores = job, n_jobs, n_cores
        self._n_at_once = 1
        self._is_stopped = threading.Event()

    def for_each(self, work: Callable[[T], None], items: list[T]) -> None:
        """`work` on several items at once, each in a thread that mostly waits for `call`."""
        self._n_at_once = min(self._n_jobs, len(items))
        with ThreadPoolExecutor(self._n_jobs) as threads:
            try:
                for n_done, future in enumerate(as_completed([threads.submit(work, i) for i in items]), 1):
                    future.result()
                    self._n_at_once = min(self._n_jobs, len(items) - n_done)
            except BaseException:
                self._is_stopped.set()
                self._interrupt()
                raise

    def call(self, task: Callable[..., T], *arguments: object) -> T:
        """Raises `LggsError` if the task fails, and `RunError` if the run must end."""
        self._check_running()
        try:
            return self._call(task, *arguments)
        finally:
            self._check_running()  # then a failure is our doing, not the file's

    def _call(self, task: Callable[..., T], *arguments: object) -> T:
        return PROCESSES.call(self.job.spec, max(1, self._n_cores // self._n_at_once), task, *arguments)

    def _interrupt(self) -> None:
        PROCESSES.interrupt()

    def _check_running(self) -> None:
        if self._is_stopped.is_set():
            raise RunError("the run was stopped")


def local_workers(job: Job, n_jobs: int | None, scans: list[Path]) -> Workers:
    """By default a task per core, as far as memory allows: reading, registering and writing use few cores."""
    import torch

    from lggs_core.device import pick_device
    from pipelines.online.limits import half_the_memory_gb

    n_cores = torch.get_num_threads()
    largest_gb = max((scan.stat().st_size for scan in scans if os.access(scan, os.R_OK)), default=0) / 1e9
    fitting = int(half_the_memory_gb() / (1.5 + 3 * largest_gb))
    default = max(1, min(n_cores, fitting)) if pick_device(job.device).type == "cpu" else 1
    return Workers(job, n_jobs or default, n_cores)
