"""The note in an exported image that lets an import recognise the scan it came from."""

from dataclasses import replace
from typing import Self

from pydantic import BaseModel, ValidationError

from prior_store.contrast import Contrast
from prior_store.exam import ExamInfo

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
    contrast: Contrast = Contrast()
    distortion_corrected: bool | None = None
    series: str = "image"
    """Anything else is a map or a second opinion, and no prior."""

    @classmethod
    def of(cls, info: ExamInfo, series: str = "image") -> Self:
        return cls.model_validate({**vars(info), "series": series})

    @classmethod
    def parse(cls, text: str) -> Self | None:
        try:
            return cls.model_validate_json(text.removeprefix(_PREFIX))
        except ValidationError:
            return None

    def text(self) -> str:
        return _PREFIX + self.model_dump_json(exclude_none=True)

    def applied_to(self, info: ExamInfo) -> ExamInfo:
        return replace(info, **{name: value for name, value in self if name != "series"})
