"""What an import finds, before any of it is stored."""

import hashlib
from dataclasses import dataclass, field

import numpy as np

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


def content_hash(image: np.ndarray, grid: Grid) -> str:
    """Stands in for the fingerprint, so that a second import adds nothing, even under new UIDs."""
    return hashlib.sha256(image.tobytes() + grid.affine.tobytes()).hexdigest()[:32]
