"""Recognising a scan by its raw data, since measurement ids are neither present nor unique."""

import hashlib

import numpy as np


class Fingerprint:
    """A hash of the readouts that does not depend on their order or on how they were split into blocks."""

    def __init__(self) -> None:
        self._sum = 0

    def add(self, readouts: np.ndarray) -> None:
        """Take in raw (readout, coil, sample) data. Noise makes every 16th sample as telling as all."""
        for readout in np.ascontiguousarray(readouts[..., readouts.shape[-1] // 2 % 16 :: 16]):
            self._sum += int.from_bytes(hashlib.sha256(readout).digest())

    def __str__(self) -> str:
        return f"{self._sum % 2**128:032x}"
