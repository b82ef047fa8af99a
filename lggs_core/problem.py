"""A volume's reconstruction problem."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from lggs_core.batches import N_AHEAD, Progress, silent, stream_jobs, stream_planes
from lggs_core.espirit import upsample_maps
from lggs_core.kspace import KSpace
from lggs_core.sampling import is_fully_sampled
from lggs_core.sense import SenseOperator, narrowest, subtract_mean

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Encoding:
    """y = E x for a stack of planes. Whole maps and k-space exist only for the batch in hand."""

    kspace: KSpace
    maps: Tensor
    """(plane, set, coil, row, column), on any grid over the field of view."""

    device: torch.device

    def map(self, work: Callable[[slice, SenseOperator], T], n_ahead: int = N_AHEAD) -> Iterator[T]:
        """`work` on each batch of planes with its E, as it finishes."""

        def with_operator(planes: slice) -> T:
            maps = upsample_maps(self.maps[planes].to(self.device), self.kspace.mask.shape[1:])
            return work(planes, SenseOperator(maps, self._mask[planes].to(self.device)))

        return stream_planes(with_operator, self.kspace.mask.shape, self.device, n_ahead=n_ahead)

    def data(self, planes: slice) -> Tensor:
        """y (plane, coil, row, column)."""
        return self.kspace.dense(planes, self.device)

    @cached_property
    def _mask(self) -> Tensor:
        return narrowest(self.kspace.mask)


class Batch(NamedTuple):
    """The network's input for some consecutive planes, in units of their problem's scale."""

    planes: slice
    operator: SenseOperator
    centred: Tensor
    """ỹ = Eᴴy − μ EᴴE 1 (plane, set, row, column)."""
    mean: Tensor
    """μ (plane, set, 1, 1)."""

    def select(self, planes: slice) -> "Batch":
        own = slice(planes.start - self.planes.start, planes.stop - self.planes.start)
        operator = SenseOperator(self.operator.maps[own], self.operator.mask[own])
        return Batch(planes, operator, self.centred[own], self.mean[own])


@dataclass(frozen=True, eq=False)
class Problem:
    """It is solved a batch at a time, so that the first plane need not wait for the last."""

    encoding: Encoding
    scale: float
    """The intensity of the data that the network sees as one."""

    noise_std: float
    """In the scale of the data."""

    def adjoint(self, planes: slice, operator: SenseOperator) -> Tensor:
        """Eᴴy (plane, set, row, column), in units of `scale`."""
        return operator.adjoint(self.encoding.data(planes)) / self.scale

    def subtract_means(self) -> Iterator[Batch]:
        """A fully sampled scan keeps them, with μ = 0: Eᴴy is its image already."""
        keeps_mean = is_fully_sampled(self.encoding.kspace.mask)

        def centre(planes: slice, operator: SenseOperator) -> Batch:
            adjoint = self.adjoint(planes, operator)
            if keeps_mean:
                return Batch(planes, operator, adjoint, torch.zeros_like(adjoint[..., :1, :1]))
            # A new operator, since this one is about to hold a second copy of the maps.
            return Batch(planes, replace(operator), *subtract_mean(adjoint, operator))

        return self.encoding.map(centre, n_ahead=1)  # the solver is far slower, and has its own queue

    def map(
        self, work: Callable[[Batch], T], batches: Iterable[Batch], progress: Progress = silent
    ) -> Iterator[T]:
        """`work` on each of the `batches`, as it finishes."""

        def on_planes(batch: Batch, planes: slice) -> T:
            return work(batch.select(planes))

        jobs = ((batch.planes, partial(on_planes, batch)) for batch in batches)
        return stream_jobs(jobs, len(self.encoding.maps), self.encoding.device, progress)
