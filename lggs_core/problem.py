"""A volume's reconstruction problem."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar

import torch
from torch import Tensor

from lggs_core.batches import Progress, map_planes, silent
from lggs_core.espirit import upsample_maps
from lggs_core.kspace import KSpace
from lggs_core.sampling import is_fully_sampled
from lggs_core.sense import SenseOperator, subtract_mean

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Encoding:
    """y = E x for a stack of planes. Whole maps and k-space exist only for the batch in hand."""

    kspace: KSpace
    maps: Tensor
    """(plane, set, coil, row, column), on any grid over the field of view."""

    device: torch.device

    def map(self, work: Callable[[slice, SenseOperator], T], progress: Progress = silent) -> list[T]:
        """`work` on each batch of planes with its E."""

        def with_operator(planes: slice) -> T:
            maps = upsample_maps(self.maps[planes].to(self.device), self.kspace.mask.shape[1:])
            return work(planes, SenseOperator(maps, self._mask[planes].to(self.device)))

        return map_planes(with_operator, self.kspace.mask.shape, self.device, progress)

    def data(self, planes: slice) -> Tensor:
        """y (plane, coil, row, column)."""
        return self.kspace.dense(planes, self.device)

    @cached_property
    def _mask(self) -> Tensor:
        mask = self.kspace.mask
        return mask[..., :1] if torch.equal(mask.any(-1), mask.all(-1)) else mask


@dataclass(frozen=True, eq=False)
class Problem:
    """What the network is given. Images are (plane, set, row, column), in units of `scale`."""

    encoding: Encoding
    centred: Tensor
    """ỹ = Eᴴy − μ EᴴE 1."""

    mean: Tensor
    """μ (plane, set, 1, 1). A fully sampled scan keeps its mean, so that ỹ is its coil combination."""

    scale: float
    noise_std: float

    @classmethod
    def prepare(cls, encoding: Encoding, scale: float, noise_std: float) -> Self:
        mask, n_sets = encoding.kspace.mask, encoding.maps.shape[1]
        centred = torch.empty(len(mask), n_sets, *mask.shape[1:], dtype=torch.cfloat)
        mean = torch.zeros(len(mask), n_sets, 1, 1, dtype=torch.cfloat)
        is_aliased = not is_fully_sampled(mask)

        def centre(planes: slice, operator: SenseOperator) -> None:
            adjoint = operator.adjoint(encoding.data(planes)) / scale
            if is_aliased:
                adjoint, mean[planes] = subtract_mean(adjoint, operator)
            centred[planes] = adjoint

        encoding.map(centre)
        return cls(encoding, centred, mean, scale, noise_std / scale)
