"""NIfTI files as magnitudes with their grids."""

import zlib
from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from lggs_core.errors import LggsError
from lggs_core.geometry import Grid
from lggs_core.magnitude import as_magnitude

_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}


class NiftiVolume(NamedTuple):
    pixels: np.ndarray
    """(z, y, x), float32."""

    grid: Grid
    notes: list[str]
    """The text of the header's extensions."""


def read_nifti(path: Path) -> NiftiVolume:
    try:
        nifti = nib.load(path)
        if not isinstance(nifti, nib.Nifti1Image):
            raise ImageFileError
        if np.prod(nifti.shape[3:]) > 1:
            raise LggsError("the NIfTI file holds several volumes: save the one to use on its own")
        pixels = np.asarray(nifti.dataobj).reshape((*nifti.shape, 1, 1)[:3])
        notes = [each.content.decode(errors="replace").rstrip("\0") for each in nifti.header.extensions]
        return NiftiVolume(
            as_magnitude(pixels.T), Grid.from_nifti(pixels.shape, _affine_mm(nifti.header)), notes
        )
    except (ImageFileError, HeaderDataError, OSError, EOFError, TypeError, ValueError, zlib.error) as error:
        raise LggsError("the file is not a readable NIfTI image, or is cut short") from error


def make_nifti(pixels: np.ndarray, grid: Grid, *notes: str) -> nib.Nifti1Image:
    """From (..., z, y, x) pixels, as magnitudes if they are complex."""
    nifti = nib.Nifti1Image((np.abs(pixels) if np.iscomplexobj(pixels) else pixels).T, grid.nifti_affine)
    nifti.set_sform(grid.nifti_affine, "scanner")
    nifti.set_qform(grid.nifti_affine, "scanner")
    nifti.header.set_xyzt_units("mm")
    nifti.header.extensions.extend(nib.nifti1.Nifti1Extension("comment", note.encode()) for note in notes)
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
