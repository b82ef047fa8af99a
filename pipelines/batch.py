"""Several scans in one run."""

import datetime as dt
from collections import Counter
from pathlib import Path

from lggs_core.errors import LggsError
from pipelines.mrd_file import open_scan
from pipelines.outputs.files import Format, make_folder, suffix_of

ENDINGS = {None: ".nii.gz", "nifti": ".nii.gz", "mrd": ".h5", "png": ".png", "dicom": ""}


def plan_batch(given: list[Path], folder: Path, kind: Format | None) -> list[tuple[Path, Path]]:
    """Each scan with its result in `folder`, which is created; oldest first, to guide later ones."""
    scans = list(dict.fromkeys(scan for path in given for scan in _scans_in(path)))
    if suffix_of(folder):
        raise LggsError("with several scans, the output is a folder; --format chooses the kind of file")
    name, count = Counter(scan.stem.casefold() for scan in scans).most_common(1)[0]
    if count > 1:
        raise LggsError(f"{count} scans are named {name!r}, so their results would overwrite each other")
    make_folder(folder)
    return [(scan, folder / (scan.stem + ENDINGS[kind])) for scan in sorted(scans, key=_acquired)]


def _scans_in(path: Path) -> list[Path]:
    if not path.exists():
        raise LggsError(f"{path}: no such file or folder")
    if not path.is_dir():
        return [path]
    if scans := sorted(f for f in path.iterdir() if f.suffix.lower() in (".h5", ".mrd") and f.name[0] != "."):
        return scans
    raise LggsError(f"{path}: the folder holds no .h5 or .mrd file")


def _acquired(path: Path) -> tuple[dt.date, dt.time]:
    """Undated scans keep the order in which they were given, after the dated ones."""
    try:
        with open_scan(path) as scan:
            header = scan.header
    except LggsError:  # it is reported when its turn comes
        return dt.date.max, dt.time()
    return (header.date, header.time or dt.time()) if header.date else (dt.date.max, dt.time())
