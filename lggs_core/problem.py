"""A volume's reconstruction problem."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from lggs_core.batches import Progress, silent, stream_jobs, stream_planes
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

    def map(self, work: Callable[[slice, SenseOperator], T]) -> Iterator[T]:
        """`work` on each batch of planes with its E, as it finishes."""
        shape = self.kspace.mask.shape
        return stream_planes(lambda planes: work(planes, self.operator(planes)), shape, self.device)

    def operator(self, planes: slice) -> SenseOperator:
        maps = upsample_maps(self.maps[planes].to(self.device), self.kspace.mask.shape[1:])
        return SenseOperator(maps, self._mask[planes].to(self.device))

    def data(self, planes: slice) -> Tensor:
        """y (plane, coil, row, column)."""
        return self.kspace.dense(planes, self.device)

    @cached_property
    def _mask(self) -> Tensor:
        return narrowest(self.kspace.mask)


class Batch(NamedTuple):
    """The network's input for some consecutive planes, on the CPU and in units of the problem's scale."""

    planes: slice
    centred: Tensor
    """ỹ = Eᴴy − μ EᴴE 1 (plane, set, row, column)."""
    mean: Tensor
    """μ (plane, set, 1, 1)."""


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
            centred = self.adjoint(planes, operator)
            mean = torch.zeros_like(centred[..., :1, :1])
            if not keeps_mean:
                centred, mean = subtract_mean(centred, operator)
            return Batch(planes, centred.cpu(), mean.cpu())

        return self.encoding.map(centre)

    def map(
        self, work: Callable[[Batch, SenseOperator], T], batches: Iterable[Batch], progress: Progress = silent
    ) -> Iterator[T]:
        """`work` on each of the `batches` with its E, on the device, as it finishes."""
        device = self.encoding.device

        def on_planes(batch: Batch, planes: slice) -> T:
            own = slice(planes.start - batch.planes.start, planes.stop - batch.planes.start)
            part = Batch(planes, batch.centred[own].to(device), batch.mean[own].to(device))
            return work(part, self.encoding.operator(planes))

        jobs = ((batch.planes, partial(on_planes, batch)) for batch in batches)
        return stream_jobs(jobs, len(self.encoding.maps), device, progress)
