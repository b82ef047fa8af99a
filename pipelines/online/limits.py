"""What peers may use of this process."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from lggs_core.errors import LggsError

MAX_SCANS = 8
IDLE_S = 600.0


def half_the_memory_gb() -> float:
    return round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2e9, 1)


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_scans: int = MAX_SCANS
    memory_gb: float = field(default_factory=half_the_memory_gb)
    """For all running scans together, each counted as twice its raw data."""

    idle_s: float = IDLE_S
    """For one whole message to arrive or to be taken. A scanner may pause for a breath-hold or injection."""

    opening_s: float = 30
    """From connecting to the header."""

    scan_s: float = 4 * 3600
    """From the header to the last readout."""

    linger_s: float = 30
    """How long input is still discarded after a refusal."""

    def __post_init__(self) -> None:
        if not all(0 < value < math.inf for value in vars(self).values()) or self.idle_s > 1e6:
            raise LggsError(
                "the limits on scans, memory and time must be positive, and idle time below 1e6 s"
            )

    @property
    def max_connections(self) -> int:
        """More than scans, so that a busy server can still answer queries and explain its refusals."""
        return 4 * self.max_scans

    @property
    def queue_bytes(self) -> int:
        """What may wait on one connection while its pipeline is busy."""
        return int(self.memory_gb * 1e9 / self.max_scans)


class Capacity:
    """The scans that are running, and the memory that they hold."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._held: dict[object, int] = {}
        self._lock = threading.Lock()

    @contextmanager
    def admit(self) -> Iterator[Callable[[int], None]]:
        """A place for one scan, which reports its raw bytes to the function that it is given."""
        scan = object()

        def charge(n_bytes: int) -> None:
            with self._lock:
                self._held[scan] += 2 * n_bytes
                if sum(self._held.values()) > self._limits.memory_gb * 1e9:
                    self._held[scan] = 0  # at once, or the other scans would be refused with it
                    raise LggsError(
                        f"the running scans need more than the limit of {self._limits.memory_gb:g} GB: "
                        "try again later, or raise the server's --memory-gb"
                    )

        with self._lock:
            if len(self._held) >= self._limits.max_scans:
                raise LggsError(
                    f"the server is busy with its limit of {len(self._held)} scans: try again later"
                )
            self._held[scan] = 0
        try:
            yield charge
        finally:
            with self._lock:
                del self._held[scan]
