"""The files of an export."""

from collections.abc import Callable
from pathlib import Path

from prior_store.dicom.slices import read_dataset


def files_of(path: Path, note: Callable[[str], None]) -> list[Path]:
    """Those in a folder and its subfolders, those that a DICOMDIR lists, or this one file."""
    if path.is_dir():
        return sorted(filter(Path.is_file, path.rglob("*")))
    if not (listed := _listed_in(path)):
        return [path]
    present = {_as_listed(file.relative_to(path.parent)): file for file in files_of(path.parent, note)}
    if n_missing := len(listed - present.keys()):
        note(f"{n_missing} of the {len(listed)} files that the DICOMDIR lists are missing")
    return [file for name, file in present.items() if name in listed]


def _listed_in(path: Path) -> set[str]:
    try:
        records = read_dataset(path, stop_before_pixels=True).DirectoryRecordSequence
        names = (record.ReferencedFileID for record in records if "ReferencedFileID" in record)
        return {_as_listed(Path(name) if isinstance(name, str) else Path(*name)) for name in names}
    except Exception:  # pydicom fails in many ways on other files
        return set()


def _as_listed(path: Path) -> str:
    """A mounted disc may change the case of a name, and add a version."""
    return path.as_posix().upper().removesuffix(";1").rstrip(".")
