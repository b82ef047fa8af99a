"""Measured k-space as a stack of independent 2D problems, called planes.

In a 2D scan the planes are the slices, with rows ky and columns kx. A 3D scan is transformed along its
readout first; its planes are then the readout positions, with rows kz and columns ky.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from lggs_core.fourier import resize


@dataclass(frozen=True, eq=False)
class KSpace:
    """Only what was measured is held, so memory falls with the acceleration."""

    samples: Tensor
    """(plane, coil, sample): the values at `mask.any(0)` in row-major order; zero where a plane lacks one."""

    mask: Tensor
    """(plane, row, column), bool: what was measured. The origin is at (rows // 2, columns // 2)."""

    @classmethod
    def from_dense(cls, data: Tensor, mask: Tensor) -> Self:
        """Keep of `data` (plane, coil, row, column) what `mask`, which broadcasts to the planes, selects."""
        mask = mask.expand(len(data), *data.shape[2:])
        anywhere = mask.any(0)
        return cls(data[..., anywhere] * mask[:, None, anywhere], mask)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The planes of all `parts`, whose masks may differ."""
        if len(parts) == 1:
            return parts[0]
        mask = torch.cat([part.mask for part in parts])
        anywhere = mask.any(0)
        return cls(torch.cat([part.dense()[..., anywhere] for part in parts]), mask)

    def plane(self, index: int) -> Self:
        return self.from_dense(self.dense(slice(index, index + 1)), self.mask[index])

    def dense(self, planes: slice = slice(None), device: torch.device | None = None) -> Tensor:
        """(plane, coil, row, column), zero where nothing was measured."""
        samples = self.samples[planes].to(device)
        data = samples.new_zeros(*samples.shape[:2], *self.mask.shape[1:])
        data[..., self._anywhere.to(device)] = samples
        return data

    def central(self, shape: tuple[int, ...]) -> Tensor:
        """The middle `shape` of `dense()`, without forming the rest."""
        anywhere = self._anywhere
        number = resize(anywhere.flatten().cumsum(0).view_as(anywhere) * anywhere, shape)  # from one
        return self.samples[..., number - 1] * (number > 0)

    def select(self, mask: Tensor) -> Self:
        """Only the samples that also lie in `mask` (row, column)."""
        return type(self)(self.samples[..., mask[self._anywhere]], self.mask & mask)

    def mix_coils(self, matrices: Tensor) -> Self:
        """Apply a (plane, new coil, coil) matrix to each plane."""
        return type(self)(torch.matmul(matrices, self.samples), self.mask)

    @cached_property
    def _anywhere(self) -> Tensor:
        return self.mask.any(0)

    @property
    def n_coils(self) -> int:
        return self.samples.shape[1]


def to_planes(volume: Tensor, is_3d: bool) -> Tensor:
    """(z, y, x) to (plane, row, column)."""
    return volume.movedim(-1, -3) if is_3d else volume


def to_volume(planes: Tensor, is_3d: bool) -> Tensor:
    """(plane, row, column) to (z, y, x)."""
    return planes.movedim(-3, -1) if is_3d else planes
