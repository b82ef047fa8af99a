"""Which lines were measured together."""

from typing import NamedTuple

import numpy as np

PAUSE = 3
"""Times the usual wait for the next line."""

FEWEST_LINES, MOST_GROUPS = 4, 32
"""A sequence without shots is cut into groups of consecutive lines."""

MOST_SHOTS = 128


class Timing(NamedTuple):
    """(z, y) each, for the lines of a volume that were measured."""

    shots: np.ndarray
    """Counted in time within each slice, or within a 3D scan."""

    clock: np.ndarray
    """Seconds, or the count of readouts in a scan without time stamps."""

    is_in_seconds: bool


def find_shots(stamps: np.ndarray, segments: np.ndarray, echo_train_length: int) -> np.ndarray:
    """The shot of each of a slab's lines, which come in the order of time.

    Pauses between the time stamps tell best, then the segment counters, then the echo train's length. But a
    few long runs of lines, as between concatenations or breath holds, are no shots.
    """
    n_lines, waits, is_change = len(stamps), np.diff(stamps), np.diff(segments) != 0
    if n_lines < 2:
        return np.zeros(n_lines, int)
    every = echo_train_length if echo_train_length > 1 else max(FEWEST_LINES, -(-n_lines // MOST_GROUPS))
    shots = np.arange(n_lines) // every
    fewest = max(1, shots[-1] / 4)
    # Some sequences count shots as segments, and others the echoes of a shot.
    by_segment = is_change if is_change.mean() <= 0.5 else segments[1:] == segments[0]
    for is_first in (by_segment, waits > PAUSE * max(1, np.median(waits))):
        if is_first.sum() >= fewest:
            shots = np.r_[0, is_first.cumsum()]
    return shots * MOST_SHOTS // max(MOST_SHOTS, shots[-1] + 1)
