"""A volume's reconstruction problem."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from lggs_core.batches import Progress, silent, stream_planes
from lggs_core.espirit import upsample_maps
from lggs_core.kspace import KSpace
from lggs_core.sense import SenseOperator, narrowest, subtract_mean

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Encoding:
    """y = E x for a stack of planes. Whole maps and k-space exist only for the batch in hand."""

    kspace: KSpace
    maps: Tensor
    """(plane, set, coil, row, column), on any grid over the field of view."""

    device: torch.device

    def map(self, work: Callable[[slice, SenseOperator], T], progress: Progress = silent) -> Iterator[T]:
        """`work` on each batch of planes with its E, as it finishes."""

        def with_operator(planes: slice) -> T:
            maps = upsample_maps(self.maps[planes].to(self.device), self.kspace.mask.shape[1:])
            return work(planes, SenseOperator(maps, self._mask[planes].to(self.device)))

        return stream_planes(with_operator, self.kspace.mask.shape, self.device, progress)

    def data(self, planes: slice) -> Tensor:
        """y (plane, coil, row, column)."""
        return self.kspace.dense(planes, self.device)

    @cached_property
    def _mask(self) -> Tensor:
        return narrowest(self.kspace.mask)


@dataclass(frozen=True, eq=False)
class Problem:
    """What the network is given, a batch at a time, so that the first plane need not wait for the last."""

    encoding: Encoding
    scale: float
    """The intensity of the data that the network sees as one."""

    noise_std: float
    """In the scale of the data."""

    def adjoint(self, planes: slice, operator: SenseOperator) -> Tensor:
        """Eᴴy (plane, set, row, column), in units of `scale`."""
        return operator.adjoint(self.encoding.data(planes)) / self.scale

    def centred(self, planes: slice, operator: SenseOperator) -> tuple[Tensor, Tensor]:
        """ỹ = Eᴴy − μ EᴴE 1 (plane, set, row, column) and μ (plane, set, 1, 1), in units of `scale`."""
        return subtract_mean(self.adjoint(planes, operator), operator)
