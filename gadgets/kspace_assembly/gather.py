"""Gathering lines into a `KSpace`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch

from gadgets.kspace_assembly.lines import Lines
from lggs_core.batches import map_planes
from lggs_core.fourier import ifft
from lggs_core.kspace import KSpace

BATCH_SAMPLES = 2**20


@dataclass(frozen=True, eq=False)
class Placement:
    """Where lines go in one volume. Those that go to the same place are averaged."""

    numbers: np.ndarray
    z: np.ndarray
    """The slice's place in its stack, or the partition."""

    y: np.ndarray
    shape: tuple[int, ...]
    """(z, y, x)."""

    @classmethod
    def pooled(cls, placements: list[Self]) -> Self:
        numbers, z, y = np.concatenate([(each.numbers, each.z, each.y) for each in placements], axis=1)
        return cls(numbers, z, y, placements[0].shape)

    @cached_property
    def counts(self) -> np.ndarray:
        """(z, y): how often each line was measured."""
        n_z, n_y, _ = self.shape
        return np.bincount(self.z * n_y + self.y, minlength=n_z * n_y).reshape(n_z, n_y)

    def n_bytes(self, n_coils: int, is_3d: bool) -> int:
        n_lines = np.count_nonzero(self.counts) if is_3d else self.shape[0] * self.counts.any(0).sum()
        return int(8 * n_lines * n_coils * self.shape[2])


def gather(lines: Lines, placement: Placement, is_3d: bool) -> KSpace:
    n_z, n_y, n_x = placement.shape
    measured = placement.counts > 0
    echo = lines.echo(placement.numbers, n_x)
    if is_3d:
        slots = (measured.cumsum() - 1)[placement.z * n_y + placement.y]
        samples = torch.empty(n_x, lines.n_coils, int(measured.sum()), dtype=torch.complex64)
        mask = torch.from_numpy(measured).expand(n_x, n_z, n_y)
        n_slots = samples.shape[2]
        batch_size = max(1, BATCH_SAMPLES // (lines.n_coils * n_x))
    else:
        batch_size = int(measured.any(0).sum())  # one slice
        slots = placement.z * batch_size + (measured.any(0).cumsum() - 1)[placement.y]
        samples = torch.empty(n_z, lines.n_coils, batch_size * int(echo.sum()), dtype=torch.complex64)
        mask = torch.from_numpy(measured)[:, :, None] & echo
        n_slots = n_z * batch_size

    order = np.lexsort((lines.counter("average", placement.numbers), slots))
    slots, numbers = slots[order], placement.numbers[order]
    weights = torch.from_numpy(1 / placement.counts[placement.z, placement.y][order]).float()

    def fill(start: int) -> None:
        stop = min(start + batch_size, n_slots)
        members = slice(*np.searchsorted(slots, (start, stop)))
        batch = torch.zeros(stop - start, lines.n_coils, n_x, dtype=torch.complex64)
        weighted = lines.take(numbers[members], n_x) * (weights[members, None, None] * echo)
        batch.index_add_(0, torch.from_numpy(slots[members] - start), weighted)
        if is_3d:
            samples[:, :, start:stop] = ifft(batch, (-1,)).permute(2, 1, 0)
        else:
            samples[start // batch_size] = batch[..., echo].transpose(0, 1).flatten(1)

    starts = range(0, n_slots, batch_size)
    shape = (len(starts), batch_size, lines.n_coils * n_x)
    map_planes(lambda some: [*map(fill, starts[some])], shape, samples.device)
    return KSpace(samples, mask)
