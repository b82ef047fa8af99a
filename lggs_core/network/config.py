"""The size and form of a network."""

from dataclasses import dataclass, replace
from typing import Literal

Precision = Literal["auto", "float32"]
"""Of a network's features. "auto" is bfloat16 on a processor that has instructions for it."""


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    """The defaults are the paper's LGGS. Without guides it is LPDSNet; a wider self window gives GroupCDL."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    n_layers: int = 30
    n_filters: int = 169
    filter_size: int = 7
    n_score_channels: int = 64
    """The width of W_θ and W_φ, which compare features."""

    n_group_channels: int = 64
    """The width of W_α, which pools their energy."""

    n_guides: int = 3
    """Slices of the prior, centred on the target slice."""

    guide_window: int = 3
    self_window: int = 1
    similarity: Literal["phase-invariant", "plain"] = "phase-invariant"
    guide: Literal["complex", "magnitude"] = "complex"
    attention_every: int = 1
    """Layers from one rebuilding of the adjacency Γ to the next."""

    # Not in the paper.
    momentum: bool = False
    """A learned heavy-ball term on the image."""

    preconditioned: bool = False
    """A learned multiple of I − EᴴE lengthens each step where the data say little."""

    self_floor: bool = False
    """A learned share of attention that always stays on the new image, which protects new lesions."""

    rate_adaptive: bool = False
    """Thresholds follow a learned power of the acceleration."""

    widely_linear: bool = False
    """Filters also see the conjugate image, so they can use that it is nearly real."""

    channel_groups: bool = False
    """ξ = W_β |W_α u| even where there is nothing to attend to, as without guides.
    With ξ = |u| and long steps the layers turn chaotic, and training stalls."""

    steering_channels: int = 0
    """The width of a convolutional network that sets thresholds and attention place by place; 0 for none."""

    steering_every: int = 5
    """Layers from one run of that network to the next."""

    guide_fit: bool = False
    """Halfway through the layers, the guide is fitted to the image so far."""

    def __post_init__(self) -> None:
        least = {"n_layers": 2, "n_guides": 0, "steering_channels": 0}
        for name, value in vars(self).items():
            if type(value) is int and value < least.get(name, 1):
                raise ValueError(f"{name} must be at least {least.get(name, 1)}, got {value}")
        for name in ("filter_size", "guide_window", "self_window"):
            if getattr(self, name) % 2 == 0:
                raise ValueError(f"{name} must be odd, got {getattr(self, name)}")
        if self.steering_channels and self.steering_every % self.attention_every:
            raise ValueError(
                f"steering_every must be a multiple of attention_every, got {self.steering_every}"
            )

    @property
    def attends(self) -> bool:
        return self.n_guides > 0 or self.self_window > 1

    @property
    def groups_features(self) -> bool:
        return self.attends or self.channel_groups


PRESETS = {
    "paper": NetworkConfig(),
    "lpdsnet": replace(NetworkConfig(), n_guides=0),
}
