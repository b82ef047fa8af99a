"""A NIfTI file as an exam."""

import datetime as dt
from pathlib import Path

from lggs_core.errors import LggsError
from lggs_core.nifti import read_nifti
from prior_store.exam import Exam, ExamInfo
from prior_store.imported import content_hash
from prior_store.labels import GUIDED, IS_SUSPECT, check_image_type, is_marked_suspect
from prior_store.origin import Origin
from prior_store.sidecar import Sidecar
from prior_store.stated_date import stated_date


def read_exam(path: Path, date: dt.date | None = None) -> Exam:
    """`date` stands in for one that is not understood."""
    image, grid, notes = read_nifti(path)
    sidecar = Sidecar.beside(path)
    image_type = set(sidecar.text("ImageType").upper().split())
    if is_marked_suspect(image_type, " ".join([sidecar.text("SeriesDescription"), *notes])):
        raise LggsError(IS_SUSPECT)
    check_image_type(image_type)
    info = ExamInfo(
        source=content_hash(image, grid),
        kind="nifti",
        grid=grid,
        date=stated_date([sidecar.text(name) for name in ("AcquisitionDateTime", "AcquisitionDate")], date),
        contrast=sidecar.contrast(),
        slice_thickness_mm=float(grid.spacing_mm[0]),
        generation=int(GUIDED in image_type),
    )
    origin = Origin.among(notes)
    return Exam(image, origin.applied_to(info) if origin else info)
