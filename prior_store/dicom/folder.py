"""The usable volumes in a folder of DICOM files, as an archive exports it."""

import datetime as dt
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom.config import disable_value_validation

from lggs_core.errors import LggsError
from prior_store.dicom.slices import Slice, read_dataset, read_slices
from prior_store.dicom.volume import image_type, patient_of, read_volume
from prior_store.exam import ImportedExam
from prior_store.labels import IS_SUSPECT, is_marked_suspect

_ALIKE_WITHIN_A_VOLUME = (
    "SeriesDescription",
    "PhotometricInterpretation",
    "Rows",
    "Columns",
    "EchoNumbers",
    "EchoTime",
    "EffectiveEchoTime",
    "InversionTime",
    "InversionTimes",
    "DiffusionBValue",
    "StackID",
)


def read_dicom(path: Path, note: Callable[[str], None], date: dt.date | None = None) -> list[ImportedExam]:
    """Read a file, a DICOMDIR or a folder with its subfolders. `note` is told what was left out, and why.

    `date` stands in for one that is not understood.
    """
    found, skipped = [], []
    with warnings.catch_warnings(action="ignore"), disable_value_validation():  # these quote patient data
        files = list(map(read_slices, _files_of(path, note)))
        if not any(files):
            raise LggsError("found no DICOM MR image there, and the name does not end in .nii or .nii.gz")
        if n_stray := files.count([]):
            note(f"ignored {n_stray} of {len(files)} files, which are not DICOM MR images")
        for stack, series in _stacks([each for file in files for each in file]):
            label = f"series {stack[0].text('SeriesNumber') or 'without a number'}"
            try:
                _check_within(series, stack)
                found.append(ImportedExam(label, read_volume(stack, date), patient_of(stack[0])))
            except LggsError as error:
                skipped.append(f"skipped {label}: {error}")
            except (ValueError, TypeError):
                skipped.append(f"skipped {label}: its attributes are malformed")
    for message in dict.fromkeys(skipped):
        note(message)
    return _prefer_uncorrected(found, note)


def _files_of(path: Path, note: Callable[[str], None]) -> list[Path]:
    """Those in a folder and its subfolders, those that a DICOMDIR lists, or this one file."""
    if path.is_dir():
        return sorted(filter(Path.is_file, path.rglob("*")))
    if not (listed := _listed_in(path)):
        return [path]
    present = {_as_listed(file.relative_to(path.parent)): file for file in _files_of(path.parent, note)}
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


def _stacks(slices: list[Slice]) -> Iterator[tuple[list[Slice], list[list[Slice]]]]:
    """Each with all the stacks of its series, which may mix echoes, orientations, phase and maps."""
    by_series: dict[Hashable, dict[Hashable, list[list[Slice]]]] = defaultdict(lambda: defaultdict(list))
    for each in slices:
        groups = by_series[patient_of(each), each.text("SeriesInstanceUID"), each.text("SeriesNumber")]
        stacks = groups[image_type(each), *map(each.text, _ALIKE_WITHIN_A_VOLUME)]
        if stack := next((stack for stack in stacks if _are_parallel(stack[0], each)), None):
            stack.append(each)
        else:
            stacks.append([each])
    for groups in by_series.values():
        series = [stack for stacks in groups.values() for stack in stacks]
        yield from ((stack, series) for stack in series)


def _check_within(series: list[list[Slice]], stack: list[Slice]) -> None:
    types = [image_type(each[0]) for each in series]
    # A scanner that receives slices as they are made has the mark on the later ones alone.
    if any(map(is_marked_suspect, types, (each[0].text("SeriesDescription") for each in series))):
        raise LggsError(IS_SUSPECT)
    if "DERIVED" in image_type(stack[0]) and any("ORIGINAL" in each for each in types):
        raise LggsError("it is a map that was calculated from the other images of its series")


def _are_parallel(a: Slice, b: Slice) -> bool:
    """With equal pixels, too. Scanners round each slice's numbers on their own."""
    lengths = {"ImageOrientationPatient": 6, "PixelSpacing": 2}
    try:
        return all(
            np.allclose(a.vector(name, n), b.vector(name, n), atol=1e-3) for name, n in lengths.items()
        )
    except (LggsError, ValueError):
        return a.text(*lengths) == b.text(*lengths)


def _prefer_uncorrected(found: list[ImportedExam], note: Callable[[str], None]) -> list[ImportedExam]:
    """Raw data have no gradient distortion correction, so a prior without it fits them better."""
    uncorrected = [each for each in found if each.exam.info.distortion_corrected is False]
    kept = []
    for each in found:
        if each not in uncorrected:
            if twin := next((other for other in uncorrected if _are_twins(each, other)), None):
                note(f"skipped {each.label}: {twin.label} is the same scan without distortion correction")
                continue
            certainty = "is" if each.exam.info.distortion_corrected else "may be"
            note(
                f"{each.label} {certainty} corrected for gradient distortion, unlike raw data, and no "
                "uncorrected copy was found: it may fit less well far from the isocentre"
            )
        kept.append(each)
    return kept


def _are_twins(a: ImportedExam, b: ImportedExam) -> bool:
    x, y = a.exam.info, b.exam.info
    return (
        (a.patient, x.visit, x.date, x.grid.shape) == (b.patient, y.visit, y.date, y.grid.shape)
        and np.allclose(x.grid.affine, y.grid.affine, atol=0.5)
        and replace(x.contrast, protocol=None) == replace(y.contrast, protocol=None)
        and (x.contrast.protocol or "").removesuffix("_ND") == (y.contrast.protocol or "").removesuffix("_ND")
    )
