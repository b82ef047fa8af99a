"""What lies in the scanner for a few examples, whether it was simulated or measured."""

from typing import NamedTuple

import torch
from torch import Tensor

N_ROWS, N_COLUMNS, N_STRIPS = 224, 64, 3


class Visits(NamedTuple):
    now: Tensor
    """(row, column), complex, with a foreground near one."""

    changed: Tensor
    """(row, column), bool: lesions that differ between the visits."""

    prior: Tensor
    """(slice, row, column), complex, centred on the slice of `now`."""

    valid: Tensor
    """(slice, row, column), bool: where the prior reaches."""

    @classmethod
    def first(cls, now: Tensor, changed: Tensor) -> "Visits":
        return cls(now, changed, torch.zeros_like(now)[None], torch.zeros_like(changed)[None])


class Scene(NamedTuple):
    visits: Visits
    coil_images: Tensor
    """(coil, row, column), of `visits.now`."""

    own_noise: float
    """What `coil_images` hold already, and the target keeps."""

    added_noise: float
    is_3d: bool
    strips: list[int]
    """The first column of each example. With a 1D mask, a strip of columns is a problem of its own."""

    scale: float | None = None
    """The intensity scale of the whole volume, if there is one."""
