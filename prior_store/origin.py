"""The note in an exported image that lets an import recognise the scan it came from."""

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
    def parse(cls, text: str) -> Self | None:
        try:
            return cls.model_validate_json(text.removeprefix(_PREFIX))
        except ValidationError:
            return None

    @classmethod
    def among(cls, texts: list[str]) -> Self | None:
        return next(filter(None, map(cls.parse, texts)), None)

    def text(self) -> str:
        return _PREFIX + self.model_dump_json(exclude_none=True)

    def applied_to(self, info: ExamInfo) -> ExamInfo:
        """Raises an `LggsError` that says why, if the image cannot be a prior."""
        if self.is_suspect or self.series != "image":
            raise LggsError(IS_SUSPECT if self.is_suspect else IS_EXTRA)
        return replace(info, **{name: value for name, value in self if hasattr(info, name)})
