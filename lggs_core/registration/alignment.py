"""The result of a registration."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lggs_core.geometry import Grid
from lggs_core.registration.resampling import reach
from lggs_core.registration.transforms import angle_deg, apply
from lggs_core.registration.views import View


@dataclass(frozen=True, eq=False, kw_only=True)
class Alignment:
    transform: np.ndarray
    """(4, 4): from the scan's LPS millimetres to the prior's. Always rigid, never a mirror."""

    rotation_deg: float
    shift_mm: float
    """How far the scan's centre moves."""

    coverage: float
    """The share of the scan's foreground that the prior reaches."""

    @classmethod
    def of(cls, transform: np.ndarray, prior: Grid, scan: View) -> Self:
        centre_mm, head = scan.grid.centre_mm, scan.head
        reached = reach(prior, scan.grid, transform) & head
        return cls(
            transform=transform,
            rotation_deg=angle_deg(transform),
            shift_mm=float(np.linalg.norm(apply(transform, centre_mm) - centre_mm)),
            coverage=int(reached.count_nonzero()) / max(1, int(head.count_nonzero())),
        )
