"""Which lines were measured together."""

from typing import NamedTuple

import numpy as np

PAUSE = 3
"""Times the usual wait for the next line."""

MOST_SHOTS = 128
"""More are joined into groups of consecutive ones."""


class Timing(NamedTuple):
    """(z, y) each, for the lines of a volume that were measured."""

    shots: np.ndarray
    """Counted in time within each slice, or within a 3D scan."""

    clock: np.ndarray
    """Seconds, or the count of readouts in a scan without time stamps."""

    is_in_seconds: bool


def find_shots(stamps: np.ndarray, segments: np.ndarray, echo_train_length: int) -> np.ndarray:
    """The shot of each of a slab's lines, which come in the order of time.

    Pauses between the time stamps tell best, then the segment counters, then the echo train's length. Without
    any of these, each line is a shot. A single break, as after reference lines, tells nothing.
    """
    n_lines, waits, is_change = len(stamps), np.diff(stamps), np.diff(segments) != 0
    if n_lines < 2:
        return np.zeros(n_lines, int)
    shots = np.arange(n_lines) // max(1, echo_train_length)
    # Some sequences count shots as segments, and others the echoes of a shot.
    by_segment = is_change if is_change.mean() <= 0.5 else segments[1:] == segments[0]
    for is_first in (by_segment, waits > PAUSE * max(1, np.median(waits))):
        if is_first.sum() > 1:
            shots = np.r_[0, is_first.cumsum()]
    return shots * MOST_SHOTS // max(MOST_SHOTS, shots[-1] + 1)
