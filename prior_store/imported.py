"""What an import finds, before any of it is stored."""

import hashlib
from dataclasses import dataclass, field

import numpy as np

from lggs_core.errors import LggsError
from lggs_core.geometry import Grid
from prior_store.exam import Exam


@dataclass(frozen=True)
class Patient:
    """Only for telling people apart during an import; never stored or shown."""

    id: str | None = field(default=None, repr=False)
    name: str | None = field(default=None, repr=False)
    birth_date: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Found:
    label: str
    exam: Exam
    patient: Patient = Patient()


def as_magnitude(pixels: np.ndarray) -> np.ndarray:
    """(z, y, x) float32. Small negative values are clipped, since interpolation leaves them."""
    if np.iscomplexobj(pixels):
        pixels = np.abs(pixels)
    pixels = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    if pixels.min() == pixels.max():
        raise LggsError("the image is blank")
    if -pixels.sum(where=pixels < 0) > 0.05 * pixels.sum(where=pixels > 0):
        raise LggsError("the image has large negative values, so it is no magnitude image")
    return np.ascontiguousarray(pixels.clip(min=0))


def content_hash(image: np.ndarray, grid: Grid) -> str:
    """Stands in for the fingerprint, so that a second import adds nothing, even under new UIDs."""
    return hashlib.sha256(image.tobytes() + grid.affine.tobytes()).hexdigest()[:32]
