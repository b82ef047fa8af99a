"""NIfTI files as magnitudes with their grids."""

import math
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
from lggs_core.plausible import check_plausible, has_plausible_voxels

_MM_PER_UNIT = (1, 1000, 0.001)
"""Millimetres, metres and microns."""


class NiftiVolume(NamedTuple):
    pixels: np.ndarray
    """(z, y, x), float32."""

    grid: Grid
    notes: list[str]
    """The header's description, and the text of its extensions."""


def read_nifti(path: Path) -> NiftiVolume:
    try:
        nifti = nib.load(path)
        if not isinstance(nifti, nib.Nifti1Image):
            raise ImageFileError
        if math.prod(nifti.shape[3:]) > 1:
            raise LggsError("the NIfTI file holds several volumes: save the one to use on its own")
        grid = _grid_mm((*map(int, nifti.shape), 1, 1)[:3], _affine(nifti.header))
        check_plausible(grid)
        pixels = np.asarray(nifti.dataobj).reshape(grid.shape[::-1])
        return NiftiVolume(as_magnitude(pixels.T), grid, notes_of(nifti.header))
    except (ImageFileError, HeaderDataError, OSError, EOFError, TypeError, ValueError, zlib.error) as error:
        raise LggsError("the file is not a readable NIfTI image, or is cut short") from error


def notes_of(header: nib.Nifti1Header) -> list[str]:
    texts = [header["descrip"].item(), *(each.content for each in header.extensions)]
    return [text.decode(errors="replace").rstrip("\0") for text in texts]


def make_nifti(pixels: np.ndarray, grid: Grid, *notes: str) -> nib.Nifti1Image:
    """From (..., z, y, x) pixels, as magnitudes if they are complex."""
    nifti = nib.Nifti1Image((np.abs(pixels) if np.iscomplexobj(pixels) else pixels).T, grid.nifti_affine)
    nifti.set_sform(grid.nifti_affine, "scanner")
    nifti.set_qform(grid.nifti_affine, "scanner")
    nifti.header.set_xyzt_units("mm")
    nifti.header.extensions.extend(nib.nifti1.Nifti1Extension("comment", note.encode()) for note in notes)
    return nifti


def _grid_mm(shape_xyz: tuple[int, ...], affine: np.ndarray) -> Grid:
    """The header's unit is often absent or wrong, and the size of the voxels leaves no doubt."""
    grids = [Grid.from_nifti(shape_xyz, np.diag([mm, mm, mm, 1]) @ affine) for mm in _MM_PER_UNIT]
    return next(filter(has_plausible_voxels, grids), grids[0])


def _affine(header: nib.Nifti1Header) -> np.ndarray:
    """No registration can undo a mirror, so a file that leaves left and right in doubt is refused."""
    forms = [form for form, code in (header.get_sform(coded=True), header.get_qform(coded=True)) if code]
    if not forms:
        raise LggsError("the NIfTI file has no orientation (neither sform nor qform), so it may be mirrored")
    if not np.isfinite(forms[0]).all():
        raise LggsError("the NIfTI file's orientation is not finite")
    if np.isfinite(forms[-1]).all() and np.linalg.det(forms[0]) * np.linalg.det(forms[-1]) < 0:
        raise LggsError("the NIfTI file's sform and qform are mirror images, so left and right are in doubt")
    return forms[0]
