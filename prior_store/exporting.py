"""Taking an exam out of the store, whole or not at all."""

from pathlib import Path

from lggs_core.errors import LggsError
from lggs_core.nifti import make_nifti
from prior_store.dicom.write import Series, study_attributes, write_series
from prior_store.exam import Exam
from prior_store.files import staged
from prior_store.origin import Origin
from prior_store.subjects import named_subject


def export_nifti(exam: Exam, path: Path) -> None:
    if not path.name.endswith((".nii", ".nii.gz")):
        raise LggsError("the output must end in .nii or .nii.gz; for a DICOM folder, add --format dicom")
    with staged(path) as temporary:
        make_nifti(exam.image, exam.grid, Origin.of(exam.info).text()).to_filename(temporary)


def export_dicom(exam: Exam, folder: Path, subject: str | None = None) -> None:
    """The store keeps no identifiers, so the series is a new study and has only `subject` as patient id."""
    series = Series(
        comments=f"Exam {exam.info.id} of an lggs prior store",
        attributes=study_attributes(PatientID=named_subject(subject)),
    )
    with staged(folder) as temporary:
        temporary.mkdir()
        write_series(exam, temporary, series)
