"""Placing samples along the readout, and removing its oversampling."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from gadgets.assembly import flags, limits
from gadgets.assembly.memory import off_heap
from gadgets.header import Encoding
from lggs_core.errors import LggsError
from lggs_core.fourier import centre, fft, ifft

CACHED_SAMPLES = 2**17
"""Transformed at once. Larger temporaries leave the cache, and fragment the heap."""

OVERHANG = 1 / 8
"""The share of a matrix by which data may pass its edge, through rounding, and be cut off."""


def size_holding(first: int, last: int) -> int:
    """The smallest matrix with room for the frequencies from `first` to `last`."""
    return max(-2 * first, 2 * last + 1)


@dataclass(frozen=True, kw_only=True)
class ReadoutForm:
    """How stored samples map to the frequencies of a line, which count from zero at the echo."""

    valid: range
    """The stored samples that are not discarded."""

    echo_sample: int
    is_reversed: bool
    n_encoded: int
    """The oversampled matrix: the header's, unless the readout needs far more."""

    n_columns: int
    """The matrix once oversampling is removed."""

    @classmethod
    def of(cls, head: np.void, n_samples: int, encoding: Encoding) -> Self:
        valid = range(int(head["discard_pre"]), n_samples - int(head["discard_post"]))
        if len(valid) < 2:
            raise LggsError(f"a readout has {len(valid)} valid samples: check discard_pre and discard_post")
        echo_sample = int(head["center_sample"])
        if not 0 < echo_sample < n_samples:  # never filled in
            echo_sample = valid[len(valid) // 2]
        if echo_sample not in valid:
            raise LggsError("center_sample lies among the samples that discard_pre or discard_post rule out")
        needed = size_holding(valid[0] - echo_sample, valid[-1] - echo_sample)
        n_encoded = encoding.encoded.matrix[2]
        if needed > n_encoded * (1 + OVERHANG):
            n_encoded = needed
            limits.check_matrix((1, 1, needed), 1, "the data's matrix")
        kept = min(1, encoding.recon.fov_mm[2] / encoding.encoded.fov_mm[2])
        return cls(
            valid=valid,
            echo_sample=echo_sample,
            is_reversed=bool(flags.has(np.asarray(head), flags.REVERSED)),
            n_encoded=n_encoded,
            n_columns=max(1, int(np.ceil(n_encoded * kept - 0.01))),
        )

    def place(self, data: Tensor) -> Tensor:
        """(line, coil, sample) as stored to (line, coil, column), keeping the noise variance."""
        samples, columns = self._samples_and_columns()
        is_in_place = np.array_equal(columns, np.arange(self.n_encoded))
        placed = off_heap(*data.shape[:2], self.n_columns)
        n_lines = max(1, CACHED_SAMPLES // (data.shape[1] * self.n_encoded))
        for stored, result in zip(data.split(n_lines), placed.split(n_lines), strict=True):
            if is_in_place:
                line = stored[..., samples[0] : samples[-1] + 1]
            else:
                line = stored.new_zeros(*stored.shape[:2], self.n_encoded)
                line[..., columns] = stored[..., samples]
            if self.n_columns < self.n_encoded:
                line = fft(ifft(line, (-1,))[..., centre(self.n_encoded, self.n_columns)], (-1,))
            result.copy_(line)
        return placed

    def echo(self, n_columns: int) -> np.ndarray:
        """(n_columns,), bool: the measured part of a placed line that is padded or cropped to that length."""
        measured = self._samples_and_columns()[1] - self.n_encoded // 2
        frequency = (np.arange(n_columns) - n_columns // 2) * self.n_encoded / self.n_columns
        return (measured.min() - 1 < frequency) & (frequency < measured.max() + 1)

    def _samples_and_columns(self) -> tuple[np.ndarray, np.ndarray]:
        samples = np.array(self.valid)
        columns = (samples - self.echo_sample) * (-1 if self.is_reversed else 1) + self.n_encoded // 2
        if len(samples) == self.n_encoded and columns.min() in (-1, 1):
            # Reversal moves a whole line by one sample, and a DFT's two edges are one frequency.
            columns %= self.n_encoded
        inside = (columns >= 0) & (columns < self.n_encoded)
        return samples[inside], columns[inside]
