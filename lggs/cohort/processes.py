"""Running a task in a process of its own, so that a file which crashes a library takes nothing with it.

These are plain subprocesses because `multiprocessing` may not start any inside a Dask worker. They are kept
between tasks, since PyTorch takes seconds to import, and they end when their parent does, however it ends.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from lggs.cohort.spec import PipelineSpec
from lggs_core.errors import LggsError

T = TypeVar("T")

# Ctrl-C is for the parent to handle.
_START = f"import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); import {__name__} as m; m.serve()"


class RunError(Exception):
    """The run cannot go on, through no fault of the file at hand."""


class Processes:
    """As many as there are callers at one time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Child] = []
        self._busy: set[_Child] = set()

    def call(self, spec: PipelineSpec, n_threads: int, task: Callable[..., T], *arguments: object) -> T:
        """`task(*arguments)`. Whatever goes wrong there, a crash included, is an `LggsError` here."""
        with self._lock:
            while self._idle and not self._idle[-1].can_serve(spec):
                self._idle.pop().end()
            child = self._idle.pop() if self._idle else _Child(spec)
            self._busy.add(child)
        try:
            return child.call(spec, n_threads, task, arguments)
        finally:
            with self._lock:
                self._busy.discard(child)
                self._idle.append(child)

    def interrupt(self) -> None:
        """End the tasks that are running."""
        with self._lock:
            for child in self._busy:
                child.process.kill()


PROCESSES = Processes()


class _Child:
    def __init__(self, spec: PipelineSpec) -> None:
        self._digest = spec.digest
        self._connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            )

    def can_serve(self, spec: PipelineSpec) -> bool:
        """Under another digest, the code that it has imported may be outdated."""
        return self.process.poll() is None and spec.digest == self._digest

    def call(self, spec: PipelineSpec, n_threads: int, task: Callable[..., T], arguments: tuple) -> T:
        try:
            self._connection.send((spec.folder, n_threads, task, arguments))
            result, error, is_sound = self._connection.recv()
        except (EOFError, OSError):
            raise LggsError(_cause_of_death(self.end())) from None
        if not is_sound:
            self.end()
        if error is not None:
            raise LggsError(error)
        return result

    def end(self) -> int:
        self._connection.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self.process.kill()
        self.process.communicate()
        return self.process.returncode


def _cause_of_death(status: int) -> str:
    if status == -signal.SIGALRM:
        return "reading it made no progress for minutes: it is damaged, or its disk does not answer"
    if status == -signal.SIGKILL:
        return "its process was killed, perhaps for lack of memory; fewer --jobs need less"
    return f"its process crashed ({signal.strsignal(-status) if status < 0 else f'exit status {status}'})"


def serve() -> None:
    """The child's whole life."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    connection = Connection(int(sys.argv[1]))
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(_answer(*connection.recv()))
    os._exit(0)


def _end_with_parent() -> None:
    os.read(0, 1)  # nothing is ever written: this returns when the pipe closes
    os._exit(1)


def _answer(folder: Path, n_threads: int, task: Callable, arguments: tuple) -> tuple[Any, str | None, bool]:
    """The result or the error, and whether this process can be trusted with another task."""
    import torch

    torch.set_num_threads(n_threads)
    with suppress(OSError):  # a cluster's nodes need not have it
        os.chdir(folder)
    try:
        return task(*arguments), None, True
    except (LggsError, OSError) as error:
        return None, str(error), True
    except Exception as error:
        return None, f"unexpected {one_line(error)} (run this scan alone for the traceback)", False


def one_line(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]
