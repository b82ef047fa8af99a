"""Sharing out the server's connections, places for scans, and memory.

A peer may stall for as long as the limits allow, unless another needs what it holds.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

from gadgets.items import Measurement, Readouts
from gadgets.scan.context import Context
from gadgets.scan.limits import image_bytes
from lggs_core.errors import LggsError
from pipelines.online.connection import Connection
from pipelines.online.limits import Limits

_POLL_S = 0.05
_GAVE_WAY = "the peer stalled while others were waiting for the server"


@dataclass
class _Held:
    raw_bytes: int = 0
    image_bytes: int = 0
    """Only while a volume is being reconstructed."""


class Capacity:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._connections: set[Connection] = set()
        self._scans: dict[Connection, _Held] = {}
        self._lock = threading.Condition()

    def is_full(self, n_more_bytes: int = 0) -> bool:
        """Whether the scans and all queued input pass the memory limit. It takes no lock."""
        n_bytes = sum(held.raw_bytes + held.image_bytes for held in self._scans.copy().values())
        n_bytes += sum(each.inbox.n_bytes for each in self._connections.copy())
        return n_bytes + n_more_bytes > self._limits.memory_gb * 1e9

    @contextmanager
    def connected(self, connection: Connection) -> Iterator[None]:
        """Beyond the limit, a connection that waits without a scan is dropped, or else this one."""
        with self._lock:
            self._connections.add(connection)
            if len(self._connections) > self._limits.max_connections:
                others = self._connections - {connection, *self._scans}
                if stalled := [each for each in others if each.stalled_s]:
                    self._drop(max(stalled, key=lambda each: each.stalled_s), _GAVE_WAY)
                else:
                    reason = f"the server has its limit of {len(self._connections) - 1} connections"
                    self._drop(connection, reason)
        try:
            yield
        finally:
            with self._lock:
                self._connections.discard(connection)

    @contextmanager
    def admitted(self, scan: Connection) -> Iterator[None]:
        """A place for one scan, which waits for it as long as a new connection may stall."""
        deadline = time.monotonic() + self._limits.patience_s
        with self._lock:
            while len(self._scans) >= self._limits.max_scans and not self._drop_a_stalled_scan():
                if time.monotonic() > deadline + _POLL_S:
                    raise LggsError(
                        f"the server is busy with its limit of {len(self._scans)} scans: try again later"
                    )
                self._lock.wait(_POLL_S)
            self._scans[scan] = _Held()
        try:
            yield
        finally:
            with self._lock:
                self._scans.pop(scan, None)

    def hold_raw(self, scan: Connection, n_bytes: int) -> None:
        """Counted twice, since a volume is built while its lines are still held."""
        with self._lock:
            self._make_room(scan, 2 * n_bytes).raw_bytes += 2 * n_bytes

    @contextmanager
    def holding_images(self, scan: Connection, n_bytes: int, *, may_wait: bool = True) -> Iterator[None]:
        with self._lock:
            if not may_wait and self.is_full(n_bytes):
                raise MemoryError
            held = self._make_room(scan, n_bytes)
            held.image_bytes = n_bytes
        try:
            yield
        finally:
            held.image_bytes = 0

    def _make_room(self, scan: Connection, n_bytes: int) -> _Held:
        """Wait for the reconstructions that are under way, and refuse the scan if that is not enough."""
        while scan in self._scans and self.is_full(n_bytes):
            if self._drop_a_stalled_scan():
                continue
            if not any(held.image_bytes for other, held in self._scans.items() if other is not scan):
                self._scans[scan] = _Held()  # at once, or the other scans would be refused with it
                scan.inbox.discard()
                raise LggsError(
                    f"the running scans need more than the limit of {self._limits.memory_gb:g} GB: "
                    "try again later, or raise the server's --memory-gb"
                )
            self._lock.wait(_POLL_S)
        if scan not in self._scans:
            raise LggsError(_GAVE_WAY)
        return self._scans[scan]

    def _drop_a_stalled_scan(self) -> bool:
        """A scan may pause for as long as it has been sending, so the one with least to lose goes first."""
        for scan in sorted(self._scans, key=lambda scan: self._scans[scan].raw_bytes):
            if scan.stalled_s > max(self._limits.patience_s, scan.inbox.sending_s):
                self._drop(scan, _GAVE_WAY)
                return True
        return False

    def _drop(self, connection: Connection, reason: str) -> None:
        self._connections.discard(connection)
        self._scans.pop(connection, None)
        connection.drop(reason)


@dataclass(frozen=True)
class Meter:
    """Counts one scan's memory. As a gadget, it holds each volume back until there is room for its images."""

    takes: ClassVar[tuple[type, ...]] = (Measurement,)
    gives: ClassVar[tuple[type, ...]] = (Measurement,)
    rehearses: ClassVar[bool] = True

    capacity: Capacity
    scan: Connection

    def counted(self, blocks: Iterable[Readouts]) -> Iterator[Readouts]:
        for block in blocks:
            self.capacity.hold_raw(self.scan, block.data.nbytes + block.headers.nbytes)
            yield block

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        shapes: list[tuple[int, ...]] = []  # finished images are kept until the scan ends
        for item in items:
            if isinstance(item, Measurement):
                geometry = item.geometry
                shapes.append(geometry.recon_grid.shape)
                n_bytes = image_bytes([geometry.grid.shape], shapes, item.kspace.n_coils, geometry.is_3d)
                with self.capacity.holding_images(self.scan, n_bytes, may_wait=not context.is_early_pass):
                    yield item
            else:
                yield item
            del item  # or the k-space would stay in memory while the next volume is made
