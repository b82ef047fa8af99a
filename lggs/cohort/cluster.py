"""The same run on the workers of a Dask cluster, which share the files, the output folder and the store."""

import logging
import os
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from lggs.cohort.job import Job
from lggs.cohort.processes import PROCESSES, RunError, one_line
from lggs.cohort.record import FOLDER
from lggs.cohort.spec import digest_of, loaded
from lggs.cohort.workers import Workers
from lggs_core.errors import LggsError
from pipelines.outputs.files import make_folder
from prior_store.store import PriorStore

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")

CONNECT_S = 10
MAX_JOBS = 256


@dataclass(frozen=True)
class Shared:
    """What the client sees, and so every worker must."""

    job: Job
    token: Path
    """A file of this run alone, so that a worker's own folder of the same name cannot pass."""

    key_id: str | None
    scans: tuple[Path, ...]
    """One from each folder."""


class Cluster(Workers):
    def __init__(self, client: "Client", shared: Shared, n_jobs: int) -> None:
        super().__init__(shared.job, n_jobs)
        self._client, self._shared = client, shared

    def _call(self, task: Callable[..., T], *arguments: object) -> T:
        from distributed import KilledWorker

        # Packed into one object, or Dask would look for its own keys and tasks among the arguments.
        packed = partial(_on_worker, self._shared, task, arguments)
        try:
            return self._client.submit(packed, key=f"lggs-{secrets.token_hex()}").result()
        except (LggsError, RunError):
            raise
        except KilledWorker:
            raise LggsError("every worker that took it died") from None
        except CancelledError:
            raise RunError(
                "the scheduler is gone or has cancelled the run; a rerun goes on from here"
            ) from None
        except Exception as error:  # such as a worker without lggs
            raise RunError(f"the cluster cannot run lggs: {one_line(error)}") from error

    def _interrupt(self) -> None:
        self._client.close()


@contextmanager
def cluster_workers(
    job: Job, address: str, n_jobs: int | None, scans: list[Path], warn: Callable[[str], None]
) -> Iterator[Cluster]:
    try:
        from distributed import Client
    except ImportError:
        raise LggsError(
            "--scheduler needs Dask: install lggs with its extra, as in pip install '.[cluster]'"
        ) from None
    logging.getLogger("distributed.client").disabled = True  # it would add a traceback to our one line
    try:
        client = Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise LggsError(f"no Dask scheduler answers at {address}") from error
    with client:
        if not client.nthreads():
            warn("the scheduler has no workers yet; waiting for them")
        store, token = PriorStore(job.store), make_folder(job.folder / FOLDER) / f"run-{secrets.token_hex(8)}"
        with suppress(LggsError):  # a read-only store is for each scan to report
            store.create()
        token.touch()
        try:
            samples = {scan.parent: scan for scan in scans if scan.is_file()}
            shared = Shared(job, token, _key_id(store), tuple(samples.values()))
            yield Cluster(client, shared, n_jobs or MAX_JOBS)
        finally:
            token.unlink(missing_ok=True)


def _on_worker(shared: Shared, task: Callable[..., T], arguments: tuple) -> T:
    """One of Dask's threads stands for one core, unless the site says otherwise."""
    n_threads = int(os.environ.get("OMP_NUM_THREADS", 1))
    _admit_worker(shared, n_threads)  # here and not at the start, since workers come and go
    return PROCESSES.call(shared.job.spec, n_threads, task, *arguments)


@cache
def _admit_worker(shared: Shared, n_threads: int) -> None:
    try:
        PROCESSES.call(shared.job.spec, n_threads, _check_worker, shared)
    except LggsError as error:
        raise RunError(f"the worker on {os.uname().nodename} cannot take part: {error}") from None


def _check_worker(shared: Shared) -> None:
    from lggs_core.device import pick_device

    job = shared.job
    unseen = [f"the scans in {scan.parent}" for scan in shared.scans if not scan.is_file()][:1]
    unseen += [f"the output folder {job.folder}"] * (not shared.token.exists())
    unseen += [f"the store {job.store}"] * (_key_id(PriorStore(job.store)) != shared.key_id)
    if unseen:
        raise LggsError(f"it does not see {' or '.join(unseen)}; all must be shared, under the same paths")
    if digest_of(loaded(job.spec)) != job.spec.digest:
        raise LggsError("its lggs, pipeline or weights differ from this machine's")
    pick_device(job.device)


def _key_id(store: PriorStore) -> str | None:
    key = store.key()
    return key.id if key else None
