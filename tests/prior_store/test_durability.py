"""Real processes, really killed."""

import errno
import itertools
import multiprocessing
import os
import resource
import signal
import sys

import numpy as np
import pytest

from lggs_core.errors import LggsError
from prior_store.store import PriorStore
from prior_store.verify import verify
from tests.prior_store.exams import make_exam, oblique_grid

fork = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def run_all(*jobs):
    processes = [fork.Process(target=job) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def at_each_system_call(action):
    """Run `action` before and after every call that this process makes to the file system."""

    def watch(frame, event, function):
        is_io = getattr(function, "__module__", None) in ("posix", "io", "_io") and function is not os.fspath
        if event in ("c_call", "c_return") and (is_io or function.__name__ in ("write", "flush")):
            action()

    sys.setprofile(watch)


@pytest.mark.slow
def test_a_writer_killed_at_random_points_loses_and_tears_nothing(tmp_path):
    calls = itertools.count()
    PriorStore(tmp_path / "warm").add("P1", make_exam())
    at_each_system_call(calls.__next__)
    PriorStore(tmp_path / "counted").add("P1", make_exam())
    sys.setprofile(None)
    n_points = next(calls)

    n_killed = n_unfinished = 0
    for n, point in enumerate(np.random.default_rng(0).integers(n_points, size=300)):
        store = PriorStore(tmp_path / f"store {n // 2}")  # every other writer has to make the key too
        survivors = {info.id for info in store.all_exams()}
        exam, calls = make_exam(f"scan {n}"), itertools.count()

        def write(store=store, exam=exam, calls=calls, point=point):
            at_each_system_call(lambda: next(calls) == point and os.kill(os.getpid(), signal.SIGKILL))
            store.add("P1", exam)

        (status,) = run_all(write)
        assert status in (0, -signal.SIGKILL)
        assert not verify(store).problems
        assert survivors <= {info.id for info in store.exams("P1")} <= survivors | {exam.info.id}
        n_unfinished += any(store.path.rglob(f"subjects/*/.{exam.info.id}*"))
        if n % 2:
            np.testing.assert_array_equal(store.load(store.add("P1", exam)).image, exam.image)
        n_killed += status != 0
        if n_killed == 100:
            break
    assert n_killed == 100
    assert n_unfinished > 0, "no writer died in the middle of an exam"


def test_many_writers_share_one_key_and_lose_nothing(tmp_path):
    store, barrier = PriorStore(tmp_path / "store"), fork.Barrier(12)

    def write(n):
        barrier.wait(30)
        store.add("P1", make_exam("the same scan"))
        for k in range(3):
            store.add(f"P{k}", make_exam(f"scan {n} {k}"))
            store.exams("P1", warn=pytest.fail)

    assert run_all(*(lambda n=n: write(n) for n in range(12))) == [0] * 12
    assert [len(store.exams(f"P{k}")) for k in range(3)] == [12, 13, 12]
    verdict = verify(store)
    assert (verdict.n_sound, verdict.problems, verdict.remarks) == (37, [], [])


def test_a_write_that_the_system_cuts_short_leaves_nothing(tmp_path):
    store = PriorStore(tmp_path / "store")
    store.add("P1", make_exam("earlier"))

    def write():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        with pytest.raises(LggsError, match="cannot be written"):
            store.add("P1", make_exam("large", grid=oblique_grid((8, 32, 32))))

    assert run_all(write) == [0]
    verdict = verify(store)
    assert (verdict.n_sound, verdict.problems, verdict.remarks) == (1, [], [])


@pytest.mark.parametrize("n_syncs", range(11))
def test_a_disk_that_fills_at_any_sync(tmp_path, monkeypatch, n_syncs):
    store, syncs = PriorStore(tmp_path / "store"), itertools.count()

    def fsync(descriptor):
        if next(syncs) >= n_syncs:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(LggsError, match="No space left"):
            store.add("P1", make_exam())
    assert not list(store.path.rglob("*.part"))
    store.add("P1", make_exam())
    assert verify(store).n_sound == 1


def test_only_abandoned_temporary_files_are_swept(tmp_path):
    store = PriorStore(tmp_path / "store")
    folder = store.file_of(store.add("P1", make_exam("a"))).parent
    (folder / ".living.part").touch()
    (folder / ".dead.part").touch()
    os.utime(folder / ".dead.part", (0, 0))
    store.add("P1", make_exam("b"))
    assert [path.name for path in folder.glob(".*")] == [".living.part"]
