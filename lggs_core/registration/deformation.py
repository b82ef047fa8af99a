"""A displacement as smooth as a gradient coil's field.

A coil's departure from linearity is a short series of solid harmonics about the isocentre, led by the third
order. Whatever the vendor, the isocentre or the pose, and whether it was corrected in 3D or only within
slices, that is a cubic polynomial in the scan's coordinates. No cubic can follow a lesion or a fold.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

DEGREE = 3
RADIUS_MM = 100.0
"""The polynomial's unit of length, so that a coefficient is a displacement at about the scalp."""

REACH = 1.5
"""In radii. A polynomial soars beyond the head that it was fitted to, so from here on it is held level."""

_FACTORS = np.array(list(combinations_with_replacement(range(4), DEGREE)))
"""(term, factor): which of 1, x, y and z multiply to each monomial."""

N_TERMS = len(_FACTORS)


@dataclass(frozen=True, eq=False)
class Deformation:
    """The displacement u in p ↦ T(p + u(p)), which takes the scan's LPS millimetres to the prior's."""

    coefficients_mm: np.ndarray
    """(term, 3)."""

    centre_mm: np.ndarray

    def __call__(self, points_mm: np.ndarray) -> np.ndarray:
        """(..., 3): u at the points (..., 3)."""
        return monomials(points_mm - self.centre_mm) @ self.coefficients_mm

    def size_mm(self, points_mm: np.ndarray) -> float:
        """The root mean square of u over the points (point, 3)."""
        return float(np.linalg.norm(self(points_mm)) / max(1, len(points_mm)) ** 0.5)


def monomials(arms_mm: np.ndarray) -> np.ndarray:
    """(..., term), of the positions (..., 3) relative to the centre."""
    arms = np.clip(arms_mm / RADIUS_MM, -REACH, REACH)
    return np.insert(arms, 0, 1, axis=-1)[..., _FACTORS].prod(-1)
