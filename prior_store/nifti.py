"""Exams from and to NIfTI."""

import json
from pathlib import Path

import nibabel as nib
import numpy as np

from lggs_core.errors import LggsError
from lggs_core.nifti import make_nifti, read_nifti
from prior_store.contrast import Contrast, family_of
from prior_store.exam import Exam, ExamInfo
from prior_store.imported import content_hash
from prior_store.origin import Origin


def read_exam(path: Path) -> Exam:
    image, grid, notes = read_nifti(path)
    info = ExamInfo(
        source=content_hash(image, grid),
        kind="nifti",
        grid=grid,
        contrast=_sidecar_contrast(path),
        slice_thickness_mm=float(grid.spacing_mm[0]),
    )
    origin = next(filter(None, map(Origin.parse, notes)), None)
    if origin and origin.series != "image":
        raise LggsError("the file is an extra series of lggs, not the reconstruction itself")
    return Exam(image, origin.applied_to(info) if origin else info)


def as_nifti(pixels: np.ndarray, info: ExamInfo, series: str = "image", *notes: str) -> nib.Nifti1Image:
    """(..., z, y, x) pixels on `info.grid`, with the note by which an import knows their scan."""
    return make_nifti(pixels, info.grid, Origin.of(info, series).text(), *notes)


def _sidecar_contrast(path: Path) -> Contrast:
    """From the BIDS file that dcm2niix writes beside an image; its times are in seconds."""
    sidecar = path.with_name(path.name.removesuffix(".gz")).with_suffix(".json")
    if not sidecar.exists():
        return Contrast()
    try:
        fields = json.loads(sidecar.read_bytes())
        tr_ms, te_ms, ti_ms = (
            1000 * float(fields.get(name, 0)) or None
            for name in ("RepetitionTime", "EchoTime", "InversionTime")
        )
        return Contrast(
            family=family_of(str(fields.get("ScanningSequence") or fields.get("PulseSequenceName"))),
            tr_ms=tr_ms,
            te_ms=te_ms,
            ti_ms=ti_ms,
            flip_deg=float(fields.get("FlipAngle", 0)) or None,
            inversion=True if ti_ms else None,
            agent=True if fields.get("ContrastBolusAgent") or fields.get("ContrastBolusIngredient") else None,
            field_strength_t=float(fields.get("MagneticFieldStrength", 0)) or None,
        )
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise LggsError("the .json file beside the NIfTI image is not a readable BIDS sidecar") from error
