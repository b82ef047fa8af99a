"""A first look at a file: whose it is, when it was acquired, and which raw data it holds."""

import signal
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from gadgets.assembly.flags import is_line
from gadgets.fingerprint import Fingerprint
from gadgets.header import Header
from pipelines.cohort.record import Record, stamp_of

STALL_S = 300
"""A damaged file or a disk that does not answer can hold HDF5 for ever, unless a signal ends the process."""


@dataclass(frozen=True)
class Survey:
    header: Header
    stamp: str
    source: str
    n_coils: int
    """Of its first imaging or reference line; zero for a noise measurement, which has none."""


def survey_or_die(path: Path, folder: Path, may_be_result: bool) -> Survey | None:
    """`survey`, for a process that has no other work to lose."""
    signal.alarm(STALL_S)
    try:
        return survey(path, folder, may_be_result, lambda: signal.alarm(STALL_S))
    finally:
        signal.alarm(0)


def survey(
    path: Path, folder: Path, may_be_result: bool, on_block: Callable[[], object] = lambda: None
) -> Survey | None:
    """None for an earlier run's result. A file is read to its end only if `folder` does not know it."""
    from pipelines.mrd_file import open_scan
    from pipelines.outputs.mrd import holds_only_images

    if may_be_result and holds_only_images(path):
        return None
    stamp, record = stamp_of(path, strict=True), Record.read(folder, path)
    known = record.source if record.stamp == stamp else ""
    fingerprint, n_coils = Fingerprint(), 0
    with open_scan(path) as scan:
        for block in scan.readouts():
            on_block()
            fingerprint.add(block.data.numpy())
            if not n_coils and is_line(block.heads).any():
                n_coils = block.data.shape[1]
            if known and n_coils:
                break
        return Survey(replace(scan.header, xml=b""), stamp, known or str(fingerprint), n_coils)
