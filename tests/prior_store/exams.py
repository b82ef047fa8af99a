"""Small exams, and checks that voxels lie where they should."""

import datetime as dt
import shutil
import subprocess

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from lggs_core.geometry import Grid
from prior_store.exam import Exam, ExamInfo

GRID = Grid.centred((4, 6, 8), [[0, 0, 3], [0, 1.5, 0], [1, 0, 0]])


def needs(program):
    return pytest.mark.skipif(shutil.which(program) is None, reason=f"{program} is not installed")


def oblique_grid(shape=(4, 6, 8), *, left_handed=False, degrees=(20, -15, 35)):
    steps = np.array([[0, 0, -3 if left_handed else 3], [0, 1.5, 0], [1, 0, 0]])
    return Grid.centred(shape, Rotation.from_euler("xyz", degrees, degrees=True).apply(steps), (12, -34, 56))


def make_info(source, date=None, grid=GRID, **fields):
    return ExamInfo(source=source, date=date and dt.date.fromisoformat(date), grid=grid, **fields)


def make_exam(source="scan", date=None, grid=GRID, **fields):
    real, imaginary = np.random.default_rng(list(source.encode())).standard_normal((2, *grid.shape))
    return Exam((real + 1j * imaginary).astype(np.complex64), make_info(source, date, grid, **fields))


def assert_same_in_the_patient(image, grid, expected, expected_grid, atol=1e-3):
    """Every voxel has the same value at the same place, however the axes are ordered."""
    assert image.size == expected.size
    positions = grid.position_mm(np.indices(grid.shape).reshape(3, -1).T)
    index = nib.affines.apply_affine(np.linalg.inv(expected_grid.affine), positions)
    np.testing.assert_allclose(index, index.round(), atol=0.01)
    assert index.round().min() == 0
    np.testing.assert_allclose(image.ravel(), expected[tuple(index.round().astype(int).T)], atol=atol)


def dcm2niix(folder, scratch):
    """The one volume in `folder`, as an independent program reads it."""
    scratch.mkdir()
    subprocess.run(["dcm2niix", "-f", "out", "-o", scratch, folder], check=True, capture_output=True)
    (path,) = scratch.glob("*.nii")
    nifti = nib.load(path)
    pixels = nifti.get_fdata().reshape((*nifti.shape, 1)[:3])
    return pixels.T, Grid.from_nifti(pixels.shape, nifti.affine)


def flip_byte(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)
