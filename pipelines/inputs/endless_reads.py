"""Noticing that HDF5 loops for ever, as it does on some damaged files.

Nothing can interrupt that loop, so all that a command can do is say why, and end its process. The clock is
the processor's: a read that waits for a slow disk or a tape never runs it down.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

LIMIT_S = 20.0
"""A healthy read takes milliseconds."""

_reads: dict[int, tuple[Path, float]] = {}
"""By thread: the file, and when its read began."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Around one call into HDF5."""
    _reads[threading.get_ident()] = path, time.process_time()
    try:
        yield
    finally:
        del _reads[threading.get_ident()]


@cache
def watch(give_up: Callable[[Path], None]) -> None:
    """From now on, another thread calls `give_up` with any file whose `reading` outlasts the limit."""

    def check() -> None:
        while True:
            time.sleep(LIMIT_S / 10)
            now = time.process_time()
            for path, start in _reads.copy().values():
                if now - start > LIMIT_S:
                    give_up(path)

    threading.Thread(target=check, daemon=True).start()
