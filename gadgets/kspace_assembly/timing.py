"""When each line of a volume was measured."""

import numpy as np

from gadgets.kspace_assembly.gather import Placement
from gadgets.kspace_assembly.lines import Lines, groups
from gadgets.scan.header import Header
from lggs_core.motion.shots import Timing, find_shots

TICK_S = 0.0025
"""Siemens' unit, which ISMRMRD's time stamps have kept. Only the report depends on it."""


def timing_of(lines: Lines, placement: Placement, is_3d: bool, header: Header) -> Timing:
    headers = lines.headers[placement.numbers]
    stamps, segments = (
        headers["acquisition_time_stamp"].astype(np.int64),
        headers["idx"]["segment"].astype(int),
    )
    order = np.lexsort((placement.numbers, headers["scan_counter"], stamps))
    train = header.encodings[headers["encoding_space_ref"][0]].echo_train_length
    has_stamps = bool(np.ptp(stamps))
    shots, clock = np.zeros(placement.shape[:2], int), np.zeros(placement.shape[:2])
    for members in groups(placement.z[order] * (not is_3d)):
        own = order[members]
        shots[placement.z[own], placement.y[own]] = find_shots(stamps[own], segments[own], train)
    clock[placement.z, placement.y] = (stamps - stamps.min()) * TICK_S if has_stamps else order.argsort()
    return Timing(shots, clock, has_stamps)
