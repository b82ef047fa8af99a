"""Taking an exam out of the store, whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from lggs_core.errors import LggsError
from prior_store.exam import Exam
from prior_store.subjects import named_subject


def export_nifti(exam: Exam, path: Path) -> None:
    from lggs_core.nifti import make_nifti
    from prior_store.origin import Origin

    if not path.name.endswith((".nii", ".nii.gz")):
        raise LggsError("the output must end in .nii or .nii.gz; for a DICOM folder, add --format dicom")
    with staged(path) as temporary:
        make_nifti(exam.image, exam.grid, Origin.of(exam.info).text()).to_filename(temporary)


def export_dicom(exam: Exam, folder: Path, subject: str | None = None) -> None:
    """The store keeps no identifiers, so the series is a new study and has only `subject` as patient id."""
    from prior_store.dicom.write import Series, study_attributes, write_series

    series = Series(
        comments=f"Exam {exam.info.id} of an lggs prior store",
        attributes=study_attributes(PatientID=named_subject(subject)),
    )
    with staged(folder) as temporary:
        temporary.mkdir()
        write_series(exam, temporary, series)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A place to write, which becomes `path` on success. It replaces a file, or fills an empty folder."""
    path = path.resolve()
    try:
        with TemporaryDirectory(prefix=".lggs-", dir=path.parent) as scratch:
            yield (made := Path(scratch, path.name))
            if (
                made.is_dir() and path.is_dir() and not any(path.iterdir())
            ):  # it may be someone's working folder
                for file in made.iterdir():
                    file.replace(path / file.name)
            else:
                made.replace(path)
    except OSError as error:
        raise LggsError(f"cannot write {path}: {error.strerror}") from error
