"""The dual step, u = z + A x̄ and z⁺ = u · min(1, τ / ξ), as it is defined. Faster forms must match it."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from lggs_core.network.filters import analyse, polyphase, synthesise
from lggs_core.network.terms import Dual, Grouping, Terms

if TYPE_CHECKING:
    from lggs_core.network.model import Network


class Regulariser:
    def __init__(self, network: "Network", terms: Terms) -> None:
        self.network, self.terms = network, terms
        self.analysis, self.synthesis = (
            polyphase(terms.analysis).unbind(),
            polyphase(terms.synthesis).unbind(),
        )
        self.thresholds = terms.thresholds[:, :, None, None].unbind()
        self.guide_filters = polyphase(terms.guide.filters).unbind() if terms.guide else ()

    def __call__(self, k: int, image: Tensor, dual: Dual) -> tuple[Tensor, Dual]:
        """B z⁺ and the new dual of layer `k`, from x̄ (image, row, column)."""
        u = analyse(image, self.analysis[k])
        u = u if dual.code is None else dual.code + u
        grouping = self.terms.grouping
        magnitude, adjacency = self._magnitude(k, u, dual.adjacency, grouping) if grouping else (None, None)
        z = self.network.clip(u, self.thresholds[k], magnitude)
        return synthesise(z, self.synthesis[k], image.shape[1:]), Dual(z, adjacency)

    def on_grid(self, adjacency: Tensor) -> Tensor:
        """Γ as (image, member, row, column)."""
        return adjacency[..., 0]

    def _magnitude(
        self, k: int, u: Tensor, adjacency: Tensor | None, grouping: Grouping
    ) -> tuple[Tensor, Tensor | None]:
        network, guide = self.network, self.terms.guide
        rebuilds = k % network.config.attention_every == 0
        w = grouping.transforms if rebuilds else grouping.transforms[:1]
        sizes = [len(each) for each in w]
        own, prior = (u @ torch.cat(w).T).split(sizes, -1), None
        if guide:
            features = analyse(guide.slices.flatten(0, 1), self.guide_filters[k][: sum(sizes[:2])])
            prior = features.unflatten(0, guide.slices.shape[:2]).split(sizes[:2], -1)
        if rebuilds:
            keys = (prior[1], guide.valid[..., None]) if guide and prior else None
            adjacency = network.adjacency(own[2], own[1], keys, grouping.sharpness[k], grouping.floor[k])
        return network.group_magnitude(own[0], prior and prior[0], adjacency, grouping.w_beta), adjacency
