"""A first look at a file: whose it is, when it was acquired, and which raw data it holds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from gadgets.scan.flags import is_line
from gadgets.scan.header import Header
from prior_store.fingerprint import Fingerprint


@dataclass(frozen=True)
class Survey:
    header: Header
    source: str
    """The fingerprint of its raw data."""

    n_coils: int
    """Of its first imaging or reference line; zero for a noise measurement, which has none."""

    stamp: str = ""
    """Of the file when a cohort looked at it."""


def survey(
    path: Path, may_be_result: bool = False, source: str = "", on_block: Callable[[], object] = lambda: None
) -> Survey | None:
    """None for an earlier run's result. A file is read to its end only if its `source` is not known."""
    from pipelines.inputs.mrd_file import open_scan
    from pipelines.outputs.mrd import is_result

    if may_be_result and is_result(path):
        return None
    fingerprint, n_coils = Fingerprint(), 0
    with open_scan(path) as scan:
        for block in scan.readouts():
            on_block()
            fingerprint.add(block.data.numpy())
            if not n_coils and is_line(block.headers).any():
                n_coils = block.data.shape[1]
            if source and n_coils:
                break
        return Survey(replace(scan.header, xml=b""), source or str(fingerprint), n_coils)
