"""Whose result a file is, so that no scan's result takes the place of another's unnoticed."""

from pathlib import Path

from gadgets.fingerprint import Fingerprint
from lggs_core.errors import LggsError
from pipelines.mrd_file import open_scan
from pipelines.outputs.files import Format, sources_replaced


def check_own_result(scan: Path, path: Path, kind: Format) -> None:
    """For a `path` that the user did not name: scans in different folders often share their file's name."""
    if not (sources := sources_replaced(path, kind)):
        return
    fingerprint = Fingerprint()
    with open_scan(scan) as source:
        for block in source.readouts():
            fingerprint.add(block.data.numpy())
    if sources != {str(fingerprint)}:
        whose = "is not known to be this scan's result" if None in sources else "is another scan's result"
        raise LggsError(f"{path} {whose}, and is not replaced: move it, or choose another output")
