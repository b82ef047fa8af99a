"""What a series is, in DICOM's image type and description, which MRD images and BIDS sidecars share."""

import re
from collections.abc import Set
from dataclasses import dataclass

from lggs_core.errors import LggsError

GUIDED, EXTRA, SUSPECT = "PRIOR_GUIDED", "EXTRA", "SUSPECT"

IS_SUSPECT = f"lggs marked it as {SUSPECT}, so it may be wrong"
IS_EXTRA = "it is an extra series of lggs, not the reconstruction itself"

_UNFIT_TYPES = {
    IS_EXTRA: EXTRA,
    "it is not a magnitude image": "P|PHASE|R|REAL|I|IMAGINARY",
    "it is a localiser": "LOCALIZER",
    "it is a mosaic": "MOSAIC",
    "it is a projection or a calculated map": r"MIP|MNIP|PROJECTION|E?ADC|FA|SUB(TRACTION)?|\w*MAP",
}


@dataclass(frozen=True, kw_only=True)
class Labels:
    series: str = "image"
    """What it shows: "image" for a reconstruction, else the name of an extra series."""

    is_guided: bool = False
    is_suspect: bool = False

    def image_type(self) -> list[str]:
        marks = {GUIDED: self.is_guided, EXTRA: self.series != "image", SUSPECT: self.is_suspect}
        return ["DERIVED", "PRIMARY", "OTHER", *(mark for mark, applies in marks.items() if applies)]

    def description(self, protocol: str | None) -> str:
        """The gravest word comes first, since a series list shows only the start."""
        words = [SUSPECT] * self.is_suspect + ["LGGS"] + ["prior-guided"] * self.is_guided
        words += [self.series] * (self.series != "image")
        return shortened(" ".join([*words, protocol or ""]).replace("\\", "/"), 64)


def is_marked_suspect(image_type: Set[str], description: str | None) -> bool:
    """Anonymisers and converters keep one or the other. An operator's own "suspect lesion" is no mark."""
    return SUSPECT in image_type or bool(re.search(rf"{SUSPECT}[ _](LGGS|lggs)", description or ""))


def check_image_type(image_type: Set[str]) -> None:
    """Raises an `LggsError` that says why, if such an image cannot be a prior."""
    for reason, words in _UNFIT_TYPES.items():
        if any(re.fullmatch(words, value) for value in image_type):
            raise LggsError(reason)


def shortened(text: str, n_bytes: int) -> str:
    return text.encode()[:n_bytes].decode(errors="ignore").strip()
