"""The BIDS file that converters write beside a NIfTI image."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from lggs_core.errors import LggsError
from prior_store.contrast import Contrast, family_of, has_agent

_NO_VALUE = ("", "n/a", "na", "nan", "none", "null", "no", "false", "unknown")


@dataclass(frozen=True)
class Sidecar:
    fields: dict[str, Any]

    @classmethod
    def beside(cls, image: Path) -> Self:
        """Empty if there is none."""
        path = image.with_name(image.name.removesuffix(".gz")).with_suffix(".json")
        try:
            return cls({**json.loads(path.read_bytes())} if path.exists() else {})
        except (OSError, ValueError, TypeError) as error:
            raise LggsError("the .json file beside the NIfTI image is not a readable BIDS sidecar") from error

    def values(self, name: str) -> list[str]:
        """A field may hold one value, a list, or a word for none."""
        field = self.fields.get(name)
        texts = (str(value).strip() for value in (field if isinstance(field, list) else [field]))
        return [text for text in texts if text.lower() not in _NO_VALUE]

    def text(self, *names: str) -> str:
        """The first of these fields that has a value."""
        return next(filter(None, (" ".join(self.values(name)) for name in names)), "")

    def number(self, name: str, scale: float = 1) -> float | None:
        """None for a list of different values too, since it does not say which is this image's."""
        try:
            numbers = {scale * float(value) for value in self.values(name)}
        except ValueError:
            raise LggsError(f"{name} in the .json file beside the NIfTI image is not a number") from None
        return min(numbers) if len(numbers) == 1 and 0 < min(numbers) < math.inf else None

    def contrast(self) -> Contrast:
        """Without the series' name, in which nothing could tell a patient's name from other words."""
        ti_ms = self.number("InversionTime", 1000)
        named = Contrast(protocol=self.text("SeriesDescription", "ProtocolName"))
        return Contrast(
            family=family_of(self.text("ScanningSequence", "PulseSequenceName")),
            tr_ms=self.number("RepetitionTime", 1000),
            te_ms=self.number("EchoTime", 1000),
            ti_ms=ti_ms,
            flip_deg=self.number("FlipAngle"),
            inversion=True if ti_ms else None,
            agent=True if self.text("ContrastBolusAgent", "ContrastBolusIngredient") else has_agent(named),
            field_strength_t=self.number("MagneticFieldStrength"),
        )
