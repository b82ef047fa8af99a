"""The slices of a registered prior that guide each plane."""

from typing import NamedTuple

import torch
from torch import Tensor

from lggs_core.network.config import NetworkConfig


class Guide(NamedTuple):
    slices: Tensor
    """(plane, guide, row, column), complex, without their joint mean."""

    valid: Tensor
    """(plane, guide, row, column), bool: where the prior reaches. The rest gets no attention."""


def guide_slices(prior: Tensor, valid: Tensor, planes: Tensor, config: NetworkConfig) -> Guide:
    """The guide of the `planes` (indices) of a registered, normalised `prior` (plane, row, column)."""
    wanted = planes[:, None] + torch.arange(config.n_guides) - config.n_guides // 2
    index = wanted.clamp(0, len(prior) - 1)
    valid = valid[index] & (index == wanted)[..., None, None]
    slices = (prior[index].abs() if config.guide == "magnitude" else prior[index]).to(torch.cfloat) * valid
    mean = slices.sum((1, 2, 3), keepdim=True) / valid.sum((1, 2, 3), keepdim=True).clamp_min(1)
    # Turning the mean onto the real axis, as the maps do for the image, removes any global phase.
    return Guide((slices * mean.sgn().conj() - mean.abs()) * valid, valid)
