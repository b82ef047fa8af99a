"""Where voxels lie in the patient."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
ZYX_TO_XYZ = np.eye(4)[[2, 1, 0, 3]]


@dataclass(frozen=True, eq=False)
class Grid:
    """A regular lattice of voxels in patient coordinates."""

    shape: tuple[int, ...]
    """Voxels along (z, y, x); x is the readout."""

    affine: np.ndarray
    """(4, 4): from a voxel index (z, y, x, 1) to LPS millimetres. It may be left-handed."""

    @classmethod
    def centred(cls, shape: tuple[int, ...], steps_mm: ArrayLike, centre_mm: ArrayLike = (0, 0, 0)) -> Self:
        """The grid whose voxel N//2 lies at `centre_mm`; rows of `steps_mm` (3, 3) step along z, y and x."""
        affine = np.eye(4)
        affine[:3, :3] = np.transpose(steps_mm)
        affine[:3, 3] = np.asarray(centre_mm) - affine[:3, :3] @ (np.array(shape) // 2)
        return cls(tuple(map(int, shape)), affine)

    @classmethod
    def from_nifti(cls, shape_xyz: tuple[int, ...], affine_ras: np.ndarray) -> Self:
        """The grid of a NIfTI array once that is transposed to (z, y, x)."""
        return cls(tuple(shape_xyz[::-1]), LPS_TO_RAS @ affine_ras @ ZYX_TO_XYZ)

    @property
    def nifti_affine(self) -> np.ndarray:
        """(4, 4): from a voxel index (x, y, z, 1) to RAS millimetres."""
        return LPS_TO_RAS @ self.affine @ ZYX_TO_XYZ

    @property
    def steps_mm(self) -> np.ndarray:
        """(3, 3): row i is the step from one voxel to the next along axis i."""
        return self.affine[:3, :3].T

    @property
    def spacing_mm(self) -> np.ndarray:
        return np.linalg.norm(self.steps_mm, axis=1)

    @property
    def directions(self) -> np.ndarray:
        """(3, 3): the unit slice, phase and read directions."""
        return self.steps_mm / self.spacing_mm[:, None]

    @property
    def centre_mm(self) -> np.ndarray:
        return self.position_mm(np.array(self.shape) // 2)

    def position_mm(self, index: ArrayLike) -> np.ndarray:
        """(..., 3) voxel indices to (..., 3) LPS positions."""
        return np.asarray(index) @ self.steps_mm + self.affine[:3, 3]

    def slices(self, first: int, count: int) -> "Grid":
        """The grid of `count` slices from `first` on, which may pass this grid's ends."""
        affine = self.affine.copy()
        affine[:3, 3] = self.position_mm([first, 0, 0])
        return Grid((count, *self.shape[1:]), affine)

    def matches(self, other: "Grid") -> bool:
        return self.shape == other.shape and np.allclose(self.affine, other.affine, atol=1e-3)
