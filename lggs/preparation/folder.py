"""The folder of prepared data, which only its owner can read.

pseudonyms.key                            the secret behind the names
training/PATIENT-VOLUME.safetensors
validation/PATIENT-VOLUME.safetensors
"""

import hashlib
from pathlib import Path

from lggs_core.errors import LggsError
from lggs_core.training.prepared import SUFFIX
from prior_store import files
from prior_store.key import Key

SIDES = TRAINING, VALIDATION = "training", "validation"


class PreparedFolder:
    def __init__(self, path: Path, validation_share: float) -> None:
        if not 0 <= validation_share <= 1:
            raise LggsError("--validation is a share of the patients, from 0 to 1")
        self.path, self._share, key = path, validation_share, path / "pseudonyms.key"
        if not key.exists():
            if files.entries(path):
                raise LggsError(f"{path} is neither empty nor a prepared folder with its key: choose another")
            files.publish(key, Key().encode())
        try:
            self._key = Key.decode(key.read_bytes())
        except LggsError as error:
            raise LggsError(f"{key} is damaged: restore it, or prepare into another folder") from error

    def pseudonym(self, text: str) -> str:
        return self._key.owner(text)[:16]

    def place(self, subject: str, exam_id: str) -> Path:
        patient, volume = self.pseudonym(subject), self.pseudonym(exam_id)
        if any(not path.name.startswith(patient) for path in self.path.glob(f"*/*-{volume}{SUFFIX}")):
            raise LggsError("this very scan is already prepared under another subject")
        return self.path / self._side(subject) / f"{patient}-{volume}{SUFFIX}"

    def count(self, side: str) -> tuple[int, int]:
        """Its volumes and patients."""
        patients = [path.name.partition("-")[0] for path in self.path.glob(f"{side}/*{SUFFIX}")]
        return len(patients), len(set(patients))

    def hold_out_someone(self, subjects: set[str]) -> None:
        """In a small cohort no lot may fall within the share; then the lowest of the newcomers' does."""
        newcomers = [subject for subject in subjects if not self._known_side(subject)]
        if self._share and len(newcomers) > 1 and not self.count(VALIDATION)[0]:
            self._share = max(self._share, min(map(_lot, newcomers)))

    def _side(self, subject: str) -> str:
        return self._known_side(subject) or (VALIDATION if _lot(subject) <= self._share else TRAINING)

    def _known_side(self, subject: str) -> str | None:
        return next(
            (path.parent.name for path in self.path.glob(f"*/{self.pseudonym(subject)}-*{SUFFIX}")), None
        )


def _lot(subject: str) -> float:
    """Above 0 and at most 1. It needs no key, so a patient draws the same in any folder."""
    return (1 + int.from_bytes(hashlib.sha256(subject.encode(errors="surrogatepass")).digest()[:4])) / 2**32
