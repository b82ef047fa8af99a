"""What an import finds, before any of it is stored."""

import hashlib
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from lggs_core.geometry import Grid
from prior_store.exam import Exam
from prior_store.identity import Identity
from prior_store.subjects import usable_subject


@dataclass(frozen=True)
class Patient:
    """Only for telling people apart; never shown, and stored only as keyed hashes."""

    id: str | None = field(default=None, repr=False)
    name: str | None = field(default=None, repr=False)
    birth_date: str | None = field(default=None, repr=False)
    sex: str | None = field(default=None, repr=False)

    @property
    def identity(self) -> Identity:
        return Identity.read(self.birth_date, self.sex)


@dataclass(frozen=True)
class Found:
    label: str
    exam: Exam
    patient: Patient = Patient()


def is_one_person(patients: list[Patient]) -> bool:
    ids = {usable_subject(patient.id) for patient in patients}
    names = {usable_subject((patient.name or "").rstrip("^").casefold()) for patient in patients}
    pairs = combinations({patient.identity for patient in patients}, 2)
    return len(ids - {None}) <= 1 and len(names - {None}) <= 1 and not any(a.difference(b) for a, b in pairs)


def content_hash(image: np.ndarray, grid: Grid) -> str:
    """Stands in for the fingerprint, so that a second import adds nothing, even under new UIDs."""
    return hashlib.sha256(image.tobytes() + grid.affine.tobytes()).hexdigest()[:32]
