"""The imaging and reference lines of a scan, held as they arrive and released once they are used."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gadgets.assembly import flags, limits, refusals
from gadgets.assembly.readout import ReadoutForm
from gadgets.header import Header
from gadgets.items import Readouts
from lggs_core.errors import LggsError
from lggs_core.fourier import resize

FORM_FIELDS = ("encoding_space_ref", "discard_pre", "discard_post", "center_sample")


def groups(*keys: np.ndarray) -> list[np.ndarray]:
    """The indices at which all `keys` are equal, for each combination of values in ascending order."""
    order = np.lexsort(keys[::-1])
    is_new = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    return np.split(order, np.flatnonzero(is_new) + 1) if len(order) else []


@dataclass(frozen=True, eq=False, kw_only=True)
class Lines:
    """A scan's lines, known by their numbers. Each array has one entry for each."""

    heads: np.ndarray
    energy: np.ndarray
    chunk: np.ndarray
    """Which of `chunks` holds the line; the numbers within a chunk are consecutive."""

    chunks: dict[int, Tensor]
    """Each (line, coil, column)."""

    forms: list[ReadoutForm]
    """One for each chunk."""

    n_coils: int
    strongest: np.ndarray
    """(coil, sample): the valid samples of the strongest imaging line, as stored."""

    def counter(self, name: str, numbers: np.ndarray) -> np.ndarray:
        return self.heads["idx"][name][numbers].astype(np.int64)

    def forms_of(self, numbers: np.ndarray) -> set[ReadoutForm]:
        return {self.forms[chunk] for chunk in np.unique(self.chunk[numbers])}

    def echo(self, numbers: np.ndarray, n_columns: int) -> Tensor:
        """(n_columns,), bool: the columns that all of these lines measured."""
        return torch.from_numpy(np.all([form.echo(n_columns) for form in self.forms_of(numbers)], axis=0))

    def take(self, numbers: np.ndarray, n_columns: int) -> Tensor:
        """(line, coil, n_columns)."""
        taken = torch.empty(len(numbers), self.n_coils, n_columns, dtype=torch.complex64)
        for members in groups(self.chunk[numbers]):
            chunk = self.chunk[numbers[members[0]]]
            rows = numbers[members] - np.searchsorted(self.chunk, chunk)
            taken[members] = resize(self.chunks[chunk][rows], (n_columns,))
        return taken


class LineCollector:
    def __init__(self, header: Header, memory_limit_gb: float) -> None:
        self._header = header
        self._memory_limit_gb = memory_limit_gb
        self._heads: list[np.ndarray] = []
        self._energies: list[np.ndarray] = []
        self._chunks: list[Tensor] = []
        self._forms: list[ReadoutForm] = []
        self._n_bytes = 0
        self._strongest = 0.0, np.empty((0, 0))
        self._dropped: set[int] = set()

    def add(self, block: Readouts) -> None:
        flags.refuse_compressed(block.heads)
        self._dropped |= {flag for flag in flags.NOT_IMAGE_DATA if flags.has(block.heads, flag).any()}
        kept = np.flatnonzero(flags.is_line(block.heads))
        heads = block.heads[kept]
        for members in groups(flags.has(heads, flags.REVERSED), *(heads[name] for name in FORM_FIELDS)):
            data = block.data if len(members) == len(block.data) else block.data[kept[members]]
            self._add_alike(heads[members], data)

    def mix_coils(self, matrix: Tensor) -> None:
        """Apply a (coil, coil) matrix to the lines so far."""
        for chunk in self._chunks:
            if chunk.shape[1] != len(matrix):
                raise LggsError(
                    "a gadget after NoiseWhitening changed the coils, so late noise cannot whiten them"
                )
            chunk.copy_(matrix @ chunk)

    def finish(self) -> Lines | None:
        """Hand the lines over. None for a noise measurement."""
        if not self._chunks:
            if flags.NOISE in self._dropped:
                return None
            raise refusals.no_lines(self._dropped)
        lines = self.so_far()
        self._heads, self._chunks = [], []
        return lines

    def so_far(self) -> Lines:
        return Lines(
            heads=np.concatenate(self._heads),
            energy=np.concatenate(self._energies),
            chunk=np.repeat(np.arange(len(self._chunks)), [len(chunk) for chunk in self._chunks]),
            chunks=dict(enumerate(self._chunks)),
            forms=self._forms.copy(),
            n_coils=self._chunks[0].shape[1],
            strongest=self._strongest[1],
        )

    def _add_alike(self, heads: np.ndarray, data: Tensor) -> None:
        n_lines, n_coils, n_samples = data.shape
        limits.check_coils(n_coils)
        if self._chunks and n_coils != self._chunks[0].shape[1]:
            counts = sorted((n_coils, self._chunks[0].shape[1]))
            raise LggsError(f"active_channels changes within the scan, between {counts[0]} and {counts[1]}")
        encoding = refusals.usable_encoding(self._header, int(heads[0]["encoding_space_ref"]))
        form = ReadoutForm.of(heads[0], n_samples, encoding)

        # Twice the samples, since a volume is built while its lines are still held.
        self._n_bytes += 2 * 8 * n_lines * n_coils * form.n_columns + 2 * heads.nbytes
        working_bytes = 8 * n_lines * n_coils * form.n_encoded
        limits.check_memory(self._n_bytes + working_bytes, self._memory_limit_gb, "KSpaceAssembly")

        valid = data[..., form.valid.start : form.valid.stop]
        energy = torch.linalg.vector_norm(torch.view_as_real(valid).flatten(1), dim=1).double().numpy() ** 2
        if not np.isfinite(energy).all():
            raise LggsError("the readouts contain NaN or Inf")
        imaging_energy = energy * flags.is_imaging(heads)
        if imaging_energy.max() > self._strongest[0]:
            self._strongest = imaging_energy.max(), valid[imaging_energy.argmax()].numpy().astype(complex)

        self._heads.append(heads)
        self._energies.append(energy)
        self._chunks.append(form.place(data))
        self._forms.append(form)
