"""Several scans in one run."""

import datetime as dt
from collections import Counter
from pathlib import Path

from gadgets.header import Header
from gadgets.noise_store import named_noise_id
from lggs_core.errors import LggsError
from pipelines.mrd_file import open_scan
from pipelines.outputs.files import Format, make_folder, suffix_of
from pipelines.outputs.mrd import holds_only_images
from prior_store.subjects import usable_subject

ENDINGS = {None: ".nii.gz", "nifti": ".nii.gz", "mrd": ".h5", "png": ".png", "dicom": ""}


def plan_batch(
    given: list[Path], folder: Path, kind: Format | None, subject: str | None
) -> list[tuple[Path, Path]]:
    """Each scan with its result in `folder`, which is created; oldest first, to guide later ones."""
    headers = {scan: _header(scan) for path in given for scan in _scans_in(path)}
    if suffix_of(folder):
        raise LggsError("with several scans, the output is a folder; --format chooses the kind of file")
    name, count = Counter(scan.stem.casefold() for scan in headers).most_common(1)[0]
    if count > 1:
        raise LggsError(f"{count} scans are named {name!r}, so their results would overwrite each other")
    patients = {usable_subject(header.patient_id) for header in headers.values()} - {None}
    if subject is not None and len(patients) > 1:
        raise LggsError(f"the headers name {len(patients)} patients, and --subject would merge them")
    needed_noise = {named_noise_id(header) for header in headers.values()} - {None}

    def turn(scan: Path) -> tuple[bool, dt.date, dt.time]:
        """Undated scans keep the order in which they were given, after the dated ones."""
        header = headers[scan]
        time = header.time if header.date and header.time else dt.time()
        return header.measurement_id not in needed_noise, header.date or dt.date.max, time

    make_folder(folder)
    return [(scan, folder / (scan.stem + ENDINGS[kind])) for scan in sorted(headers, key=turn)]


def _scans_in(path: Path) -> list[Path]:
    if not path.exists():
        raise LggsError(f"{path}: no such file or folder")
    if not path.is_dir():
        return [path]
    files = sorted(f for f in path.iterdir() if f.suffix.lower() in (".h5", ".mrd") and f.name[0] != ".")
    if scans := [file for file in files if not holds_only_images(file)]:  # not an earlier run's results
        return scans
    raise LggsError(f"{path}: the folder holds no raw .h5 or .mrd file")


def _header(path: Path) -> Header:
    try:
        with open_scan(path) as scan:
            return scan.header
    except LggsError:  # it is reported when its turn comes
        return Header()
