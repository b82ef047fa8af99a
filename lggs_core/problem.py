"""A volume's reconstruction problem, prepared and solved a few planes at a time to bound memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from lggs_core.espirit import upsample_maps
from lggs_core.kspace import KSpace
from lggs_core.sampling import is_fully_sampled
from lggs_core.sense import SenseOperator, subtract_mean

BATCH_PIXELS = {"cpu": 2**16, "cuda": 2**21}
"""A CPU is fastest while a batch stays in its cache; a GPU needs a large one to be busy."""


def batches(shape: tuple[int, ...], device: torch.device) -> list[slice]:
    """Split the planes of a (plane, row, column) stack."""
    n_planes, rows, columns = shape
    size = max(1, BATCH_PIXELS.get(device.type, 2**18) // (rows * columns))
    return [slice(start, min(start + size, n_planes)) for start in range(0, n_planes, size)]


@dataclass(frozen=True, eq=False)
class Encoding:
    """y = E x for a stack of planes."""

    kspace: KSpace
    maps: Tensor
    """(plane, set, coil, row, column), on any grid over the field of view."""

    def operators(self, device: torch.device) -> Iterator[tuple[slice, SenseOperator]]:
        """Each batch of planes with its E, on `device`."""
        mask = self.kspace.mask
        has_whole_readouts = torch.equal(mask.any(-1), mask.all(-1))
        for planes in batches(mask.shape, device):
            maps = upsample_maps(self.maps[planes].to(device), mask.shape[1:])
            yield planes, SenseOperator(maps, mask[planes, :, : 1 if has_whole_readouts else None].to(device))

    def adjoints(self, device: torch.device) -> Iterator[tuple[slice, SenseOperator, Tensor]]:
        """Each batch of planes with its E and Eᴴy (plane, set, row, column)."""
        for planes, operator in self.operators(device):
            yield planes, operator, operator.adjoint(self.kspace.dense(planes).to(device))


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
    def prepare(cls, encoding: Encoding, scale: float, noise_std: float, device: torch.device) -> "Problem":
        mask, n_sets = encoding.kspace.mask, encoding.maps.shape[1]
        centred = torch.empty(len(mask), n_sets, *mask.shape[1:], dtype=torch.cfloat)
        mean = torch.zeros(len(mask), n_sets, 1, 1, dtype=torch.cfloat)
        is_aliased = not is_fully_sampled(mask)
        for planes, operator, adjoint in encoding.adjoints(device):
            if is_aliased:
                centred[planes], mean[planes] = subtract_mean(adjoint / scale, operator)
            else:
                centred[planes] = adjoint / scale
        return cls(encoding, centred, mean, scale, noise_std / scale)
