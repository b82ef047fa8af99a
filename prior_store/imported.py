"""What an import finds, before any of it is stored."""

import hashlib
from dataclasses import dataclass, field

import numpy as np

from lggs_core.geometry import Grid
from prior_store.exam import Exam
from prior_store.subjects import usable_subject


@dataclass(frozen=True)
class Patient:
    """Only for telling people apart; never stored or shown."""

    id: str | None = field(default=None, repr=False)
    name: str | None = field(default=None, repr=False)
    birth_date: str | None = field(default=None, repr=False)
    sex: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Found:
    label: str
    exam: Exam
    patient: Patient = Patient()


def is_one_person(patients: list[Patient]) -> bool:
    ids = {usable_subject(patient.id) for patient in patients}
    names = {usable_subject((patient.name or "").rstrip("^").casefold()) for patient in patients}
    birth_dates = {patient.birth_date for patient in patients}
    return all(len(values - {None}) <= 1 for values in (ids, names, birth_dates))


def content_hash(image: np.ndarray, grid: Grid) -> str:
    """Stands in for the fingerprint, so that a second import adds nothing, even under new UIDs."""
    return hashlib.sha256(image.tobytes() + grid.affine.tobytes()).hexdigest()[:32]
