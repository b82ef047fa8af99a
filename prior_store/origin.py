"""The note in an exported image that lets an import recognise the scan it came from."""

from contextlib import suppress
from dataclasses import replace
from typing import Self

from pydantic import BaseModel, ValidationError

from lggs_core.errors import LggsError
from prior_store.contrast import Contrast
from prior_store.exam import ExamInfo
from prior_store.labels import IS_EXTRA, IS_SUSPECT

_PREFIX = "lggs origin "


class Origin(BaseModel, frozen=True):
    """Fields of `ExamInfo`, but no date: an anonymiser would not find it here."""

    source: str
    volume: str
    generation: int
    guided_by: str | None = None
    method: str | None = None
    weights: str | None = None
    acceleration: float | None = None
    is_doubtful: bool = False
    contrast: Contrast = Contrast()
    distortion_corrected: bool | None = None
    series: str = "image"
    """Anything else is a map or a second opinion, and no prior."""

    is_suspect: bool = False

    @classmethod
    def of(cls, info: ExamInfo, series: str = "image", is_suspect: bool = False) -> Self:
        return cls.model_validate({**vars(info), "series": series, "is_suspect": is_suspect})

    @classmethod
    def among(cls, notes: list[str]) -> Self | None:
        for note in notes:
            with suppress(ValidationError):
                return cls.model_validate_json(note.removeprefix(_PREFIX))
        return None

    def text(self) -> str:
        return _PREFIX + self.model_dump_json(exclude_none=True)


def with_origin(info: ExamInfo, notes: list[str]) -> ExamInfo:
    """With what lggs noted, if it made the image. Raises an `LggsError` if that cannot be a prior."""
    if not (origin := Origin.among(notes)):
        return info
    if origin.is_suspect or origin.series != "image":
        raise LggsError(IS_SUSPECT if origin.is_suspect else IS_EXTRA)
    return replace(info, **{name: value for name, value in origin if hasattr(info, name)})
