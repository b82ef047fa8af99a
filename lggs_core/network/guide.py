"""The slices of a registered prior that guide each plane."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from lggs_core.network.config import NetworkConfig


class Guide(NamedTuple):
    slices: Tensor
    """(plane, guide, row, column), complex, without their joint mean."""

    valid: Tensor
    """(plane, guide, row, column), bool: what the prior covers. The rest gets no attention."""


def guide_slices(prior: Tensor, valid: Tensor, planes: Tensor, config: NetworkConfig) -> Guide:
    """The guide of the `planes` (indices) of a registered, normalised `prior` (plane, row, column)."""
    wanted = planes[:, None] + torch.arange(config.n_guides) - config.n_guides // 2
    index = wanted.clamp(0, len(prior) - 1)
    valid = valid[index] & (index == wanted)[..., None, None]
    slices = (prior[index].abs() if config.guide == "magnitude" else prior[index]).to(torch.cfloat) * valid
    mean = slices.sum((1, 2, 3), keepdim=True) / valid.sum((1, 2, 3), keepdim=True).clamp_min(1)
    # Turning the mean onto the real axis, as the maps do for the image, removes any global phase.
    return Guide((slices * mean.sgn().conj() - mean.abs()) * valid, valid)


def for_sets(guide: Guide, n_sets: int) -> Guide:
    """One for each image. A second set's folded tissue lies elsewhere in the head, so it has no guide."""
    is_first = (torch.arange(n_sets, device=guide.valid.device) == 0)[:, None, None, None]
    return Guide(guide.slices.repeat_interleave(n_sets, 0), (guide.valid[:, None] & is_first).flatten(0, 1))


def attention_mask(guide: Guide, config: NetworkConfig) -> Tensor:
    """On the latent grid: 0, or −∞ where a filter overlaps the prior's border and sees a false edge."""
    size = config.filter_size
    return (1 - F.max_pool2d((~guide.valid).to(guide.slices.real), size, 2, size // 2)).log()
