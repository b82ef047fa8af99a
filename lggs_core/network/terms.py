"""What the regulariser needs in one pass of the network, whichever way it is then computed."""

from typing import NamedTuple

from torch import Tensor


class Grouping(NamedTuple):
    """The parts of ξ. Complex matrices and filters are in their real form."""

    transforms: tuple[Tensor, ...]
    """W_α and, with attention, W_φ and W_θ (2 · out, 2 · channel)."""

    w_beta: Tensor
    sharpness: tuple[Tensor, ...] = ()
    """By layer, as is `floor`."""

    floor: tuple[Tensor, ...] = ()


class Terms(NamedTuple):
    analysis: Tensor
    """A (layer, 2 · channel, 2, tap); `synthesis` is Bᴴ."""

    synthesis: Tensor
    thresholds: Tensor
    """τ (layer, image, channel)."""

    grouping: Grouping | None
    guide_filters: Tensor | None
    """W_α A above W_φ A (layer, 2 · out, 2, tap): one bank, so that the guide's own code is never formed."""


class Outlook(NamedTuple):
    """What holds for several layers in a row."""

    guide: Tensor | None = None
    """(image, guide, row, column), complex."""

    bias: Tensor | None = None
    """(image, guide, row, column) on the latent grid: added to the scores; −∞ beyond the prior."""

    gain: Tensor | None = None
    """(image, channel, row, column) on the latent grid: a factor on τ."""


class Dual(NamedTuple):
    """What the regulariser hands from layer to layer, in its own layout."""

    code: Tensor | None = None
    adjacency: Tensor | None = None
    """Γ (image, member, ...)."""
