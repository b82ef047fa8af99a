"""Where a line's encoding steps put it in k-space, when the header may be wrong."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gadgets.kspace_assembly.readout import OVERHANG, size_holding
from gadgets.scan.findings import Kind, Severity
from gadgets.scan.header import Limit
from lggs_core.errors import LggsError


class Warn(Protocol):
    """Like `Report.warn`."""

    def __call__(self, sentence: str, kind: Kind = ..., severity: Severity = ...) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Axis:
    """A phase-encoding direction."""

    size: int
    centre: int
    """The step at the origin of k-space."""

    n_planned: int
    """How many steps a scan without acceleration would have taken."""

    planned: range
    """The steps that the scan may have meant to take: the header's limits, or else its matrix."""

    is_stated: bool = True
    """Whether the limits say so."""

    outgrew_header: bool = False

    def index(self, steps: np.ndarray) -> np.ndarray:
        return steps - self.centre + self.size // 2

    def holds(self, steps: np.ndarray) -> np.ndarray:
        return (self.index(steps) >= 0) & (self.index(steps) < self.size)


def find_axis(
    name: str,
    steps: np.ndarray,
    energy: np.ndarray,
    size: int,
    limit: Limit | None,
    hint: int | None,
    warn: Warn,
) -> Axis:
    """The axis of the lines with these `steps` and `energy`.

    `size` is the header's matrix, and `hint` the centre that the lines themselves state, if they do.
    Lines of zeros at its ends are like steps that the limits leave out.
    """
    blank = steps[energy == 0]
    steps, energy = steps[energy > 0], energy[energy > 0]
    received = np.unique(steps)
    first, last = int(received[0]), int(received[-1])
    peak = _peak(steps, energy)
    if limit and not (limit.minimum <= first and last <= limit.maximum):
        warn(
            f"the header's encodingLimits give {name} as {limit.minimum} to {limit.maximum}, "
            f"but the data run from {first} to {last}; the data are followed",
            "header",
        )
        stated, limit = (limit.centre if limit.maximum > limit.minimum else None), None
    else:
        stated = limit.centre if limit else None

    if last - first + 1 > size * (1 + OVERHANG):
        if limit is None and len(received) <= last - first:
            raise LggsError(
                f"{name} runs from {first} to {last} with gaps, which neither the header's "
                f"encodedSpace.matrixSize of {size} nor its encodingLimits allow"
            )
        middle = (first + last + 1) // 2
        centre = middle if stated is None or limit is None else stated
        centre = _checked_centre(name, centre, hint, peak, received, 2 * (last - first), warn)
        size = size_holding(first - centre, last - centre)
        planned = range(first, last + 1)
        return Axis(size=size, centre=centre, n_planned=len(planned), planned=planned, outgrew_header=True)

    centre = _checked_centre(name, size // 2 if stated is None else stated, hint, peak, received, size, warn)
    needed = size_holding(first - centre, last - centre)
    if needed > size * (1 + 2 * OVERHANG):
        raise LggsError(
            f"{name} runs from {first} to {last}, which the header's encodedSpace.matrixSize of {size} "
            f"cannot hold about the encodingLimits center of {centre}"
        )
    planned = range(centre - size // 2, centre + (size + 1) // 2)
    if limit:
        planned = range(max(planned.start, limit.minimum), min(planned.stop, limit.maximum + 1))
        gap = np.diff(received).max(initial=1)
        first = first if (blank <= first - gap).any() else limit.minimum
        last = last if (blank >= last + gap).any() else limit.maximum
    else:
        planned = range(max(0, planned.start), planned.stop)
    if limit or len(received) == last - first + 1:
        # Reduced resolution is a smaller matrix, not missing data.
        needed = size_holding(first - centre, last - centre)
        is_lopsided = centre - first < last - centre  # then an even size costs nothing
        size = min(size, needed + is_lopsided)
    n_planned = min(last - centre + 1, (size + 1) // 2) + min(centre - first, size // 2)
    return Axis(size=size, centre=centre, n_planned=n_planned, planned=planned, is_stated=limit is not None)


def _peak(steps: np.ndarray, energy: np.ndarray) -> int | None:
    """The step of the strongest line, if it stands out."""
    strongest = np.zeros(steps.max() + 1)
    np.maximum.at(strongest, steps, energy)
    return int(strongest.argmax()) if strongest.max() > 4 * np.median(strongest[np.unique(steps)]) else None


def _checked_centre(
    name: str, centre: int, hint: int | None, peak: int | None, received: np.ndarray, size: int, warn: Warn
) -> int:
    """The header's `centre`, unless the data contradict it. Field gradients move the peak by a few steps."""
    if peak is None:
        return centre
    if hint is not None and abs(hint - centre) > 1 and abs(hint - peak) < abs(centre - peak):
        warn(
            f"the header puts the center of {name} at {centre}, but the lines say {hint} and are followed",
            "header",
        )
        centre = hint
    if abs(peak - centre) <= max(4, size // 16, np.median(np.diff(received))):
        return centre
    first, last = int(received[0]), int(received[-1])
    mismatch = f"the header puts the center of {name} at {centre}, but the signal peaks at {peak}"
    for other in (size // 2, (first + last + 1) // 2, peak):
        if abs(peak - other) <= 2 and size_holding(first - other, last - other) <= size + 2:
            warn(f"{mismatch}; {other} is taken as the centre", "header")
            return other
    if abs(peak - centre) > size // 4:
        raise LggsError(f"{mismatch}: check the encodingLimits and the order of the lines")
    warn(mismatch, "header")
    return centre
