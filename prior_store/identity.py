"""What tells two people apart."""

from dataclasses import dataclass, field
from itertools import combinations
from typing import Self

from prior_store.dates import possible_dates
from prior_store.subjects import usable_subject

_SEXES = {"m": "M", "male": "M", "f": "F", "female": "F", "w": "F"}


@dataclass(frozen=True, kw_only=True)
class Identity:
    """Each in one spelling, or None if unknown. An exam holds their keyed hashes instead."""

    birth_year: str | None = field(default=None, repr=False)
    birth_date: str | None = field(default=None, repr=False)
    sex: str | None = field(default=None, repr=False)

    @classmethod
    def read(cls, birth_date: str | None, sex: str | None) -> Self:
        """Only the year is known of 01/05/1950, and of 1 January, to which anonymisers round."""
        text = birth_date or ""
        days = [day for day in possible_dates(text) if 1901 < day.year < 2100 and str(day.year) in text]
        is_exact = len(days) == 1 and (days[0].month, days[0].day) != (1, 1)
        return cls(
            birth_year=str(days[0].year) if days else None,
            birth_date=str(days[0]) if is_exact else None,
            sex=_SEXES.get((sex or "").strip().lower()),
        )

    def difference(self, other: Self) -> str | None:
        """What shows that these are two people, or None if nothing known does."""
        pairs = (
            ("birth date", {self.birth_year, other.birth_year}),
            ("birth date", {self.birth_date, other.birth_date}),
            ("sex", {self.sex, other.sex}),
        )
        return next((name for name, values in pairs if len(values - {None}) > 1), None)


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


def is_one_person(patients: list[Patient]) -> bool:
    ids = {usable_subject(patient.id) for patient in patients}
    names = {usable_subject((patient.name or "").rstrip("^").casefold()) for patient in patients}
    pairs = combinations({patient.identity for patient in patients}, 2)
    return len(ids - {None}) <= 1 and len(names - {None}) <= 1 and not any(a.difference(b) for a, b in pairs)
