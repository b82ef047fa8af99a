"""Exams from and to NIfTI."""

import json
import zlib
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from lggs_core.errors import LggsError
from lggs_core.geometry import Grid
from prior_store.contrast import Contrast, family_of
from prior_store.exam import Exam, ExamInfo
from prior_store.imported import as_magnitude, content_hash
from prior_store.origin import Origin

_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}


def read_nifti(path: Path) -> Exam:
    try:
        nifti = nib.load(path)
        if not isinstance(nifti, nib.Nifti1Image):
            raise ImageFileError
        if np.prod(nifti.shape[3:]) > 1:
            raise LggsError("the NIfTI file holds several volumes: save the one to import on its own")
        pixels = np.asarray(nifti.dataobj).reshape((*nifti.shape, 1, 1)[:3])
        image = as_magnitude(pixels.T)
        grid = Grid.from_nifti(pixels.shape, _affine_mm(nifti.header))
    except (ImageFileError, HeaderDataError, OSError, EOFError, TypeError, ValueError, zlib.error) as error:
        raise LggsError("the file is not a readable NIfTI image, or is cut short") from error
    info = ExamInfo(
        source=content_hash(image, grid),
        kind="nifti",
        grid=grid,
        contrast=_sidecar_contrast(path),
        slice_thickness_mm=float(grid.spacing_mm[0]),
    )
    notes = (extension.content.decode(errors="replace").rstrip("\0") for extension in nifti.header.extensions)
    origin = next(filter(None, map(Origin.parse, notes)), None)
    if origin and origin.series != "image":
        raise LggsError("the file is an extra series of lggs, not the reconstruction itself")
    return Exam(image, origin.applied_to(info) if origin else info)


def write_nifti(exam: Exam, path: Path) -> None:
    nib.save(as_nifti(exam.image, exam.info), path)


def as_nifti(pixels: np.ndarray, info: ExamInfo, series: str = "image") -> nib.Nifti1Image:
    """(..., z, y, x) pixels on `info.grid`, as magnitudes if complex, with the note that an import reads."""
    affine = info.grid.nifti_affine
    nifti = nib.Nifti1Image((np.abs(pixels) if np.iscomplexobj(pixels) else pixels).T, affine)
    nifti.set_sform(affine, "scanner")
    nifti.set_qform(affine, "scanner")
    nifti.header.set_xyzt_units("mm")
    note = Origin.of(info, series).text().encode()
    nifti.header.extensions.append(nib.nifti1.Nifti1Extension("comment", note))
    return nifti


def _affine_mm(header: nib.Nifti1Header) -> np.ndarray:
    """No registration can undo a mirror, so a file that leaves left and right in doubt is refused."""
    forms = [form for form, code in (header.get_sform(coded=True), header.get_qform(coded=True)) if code]
    if not forms:
        raise LggsError("the NIfTI file has no orientation (neither sform nor qform), so it may be mirrored")
    if np.linalg.det(forms[0]) * np.linalg.det(forms[-1]) < 0:
        raise LggsError("the NIfTI file's sform and qform are mirror images, so left and right are in doubt")
    scale = _MM_PER_UNIT.get(header.get_xyzt_units()[0], 1.0)
    return np.diag([scale, scale, scale, 1]) @ forms[0]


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
