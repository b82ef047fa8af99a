"""A NIfTI file as an exam."""

from pathlib import Path

from lggs_core.errors import LggsError
from lggs_core.nifti import read_nifti
from prior_store.exam import Exam, ExamInfo
from prior_store.imported import content_hash
from prior_store.labels import GUIDED, IS_SUSPECT, check_image_type, is_marked_suspect
from prior_store.origin import Origin
from prior_store.sidecar import Sidecar


def read_exam(path: Path) -> Exam:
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
        contrast=sidecar.contrast(),
        slice_thickness_mm=float(grid.spacing_mm[0]),
        generation=int(GUIDED in image_type),
    )
    origin = Origin.among(notes)
    return Exam(image, origin.applied_to(info) if origin else info)
