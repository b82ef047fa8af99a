"""What peers may use of this process."""

import math
from dataclasses import dataclass, field

from gadgets.scan.limits import machine_gb
from lggs_core.errors import LggsError

MAX_SCANS = 8
IDLE_S = 600.0


def half_the_memory_gb() -> float:
    return round(machine_gb() / 2, 1)


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_scans: int = MAX_SCANS
    memory_gb: float = field(default_factory=half_the_memory_gb)
    """For all scans together: their queued input, twice their raw data, and the volumes in the making."""

    idle_s: float = IDLE_S
    """For one whole message to arrive or to be taken. A scanner may pause for a breath-hold or injection."""

    patience_s: float = 5
    """How long a scan may stall in any case, even while another waits for its place."""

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
