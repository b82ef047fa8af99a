"""The head's motion over time, for the report."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Pose:
    """Of the head, from where the image shows it. Each triple is for the slice, phase and read axes."""

    time_s: float | None
    """None if the scan has no time stamps."""

    shift_mm: tuple[float, ...]
    turn_deg: tuple[float, ...]
    """A positive turn about one direction takes the next towards the one after."""


def track(clocks: Sequence[np.ndarray], poses: Sequence[np.ndarray], is_in_seconds: bool) -> tuple[Pose, ...]:
    """From each slab's clock (shot,) and poses (shot, parameter). Interleaved slices give their median."""
    clock, all_poses = np.concatenate(clocks), np.concatenate(poses)
    if all_poses.shape[1] == 3:
        all_poses = np.pad(all_poses, [(0, 0), (1, 2)])
    n_passes = max(1, int(np.ptp(clock) / max(map(np.ptp, clocks))))
    return tuple(
        Pose(
            time_s=round(float(clock[same].mean()), 2) if is_in_seconds else None,
            shift_mm=tuple(np.median(all_poses[same, :3], 0).astype(float).round(2).tolist()),
            turn_deg=tuple(np.median(all_poses[same, 3:], 0).astype(float).round(2).tolist()),
        )
        for same in np.array_split(clock.argsort(), min(len(clock), n_passes * max(map(len, clocks))))
    )
