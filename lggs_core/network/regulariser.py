"""The dual step, u = z + A x̄ and z⁺ = u · min(1, τ / ξ), as it is defined. Faster forms must match it."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from lggs_core.network.filters import analyse, polyphase, synthesise
from lggs_core.network.terms import Dual, Grouping, Outlook, Terms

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
        self.guide_filters = () if terms.guide_filters is None else polyphase(terms.guide_filters).unbind()

    def laid_out(self, outlook: Outlook) -> Outlook:
        guide, bias, gain = outlook
        return Outlook(
            guide, None if bias is None else bias[..., None], None if gain is None else gain.movedim(1, -1)
        )

    def __call__(self, k: int, image: Tensor, dual: Dual, outlook: Outlook) -> tuple[Tensor, Dual]:
        """B z⁺ and the new dual of layer `k`, from x̄ (image, row, column) and a `laid_out` outlook."""
        u = analyse(image, self.analysis[k])
        u = u if dual.code is None else dual.code + u
        grouping = self.terms.grouping
        magnitude, adjacency = (
            self._magnitude(k, u, dual.adjacency, grouping, outlook) if grouping else (None, None)
        )
        threshold = self.thresholds[k] if outlook.gain is None else self.thresholds[k] * outlook.gain
        z = self.network.clip(u, threshold, magnitude)
        return synthesise(z, self.synthesis[k], image.shape[1:]), Dual(z, adjacency)

    def on_grid(self, adjacency: Tensor) -> Tensor:
        """Γ as (image, member, row, column)."""
        return adjacency[..., 0]

    def _magnitude(
        self, k: int, u: Tensor, adjacency: Tensor | None, grouping: Grouping, outlook: Outlook
    ) -> tuple[Tensor, Tensor | None]:
        network, guide = self.network, outlook.guide
        if not network.config.attends:  # each pixel is a group of its own
            own, itself = u @ grouping.transforms[0].T, torch.ones_like(u[:, None, ..., :1])
            return network.group_magnitude(own, None, itself, grouping.w_beta), None
        rebuilds = k % network.config.attention_every == 0
        w = grouping.transforms if rebuilds else grouping.transforms[:1]
        sizes = [len(each) for each in w]
        own, prior = (u @ torch.cat(w).T).split(sizes, -1), None
        if guide is not None:
            features = analyse(guide.flatten(0, 1), self.guide_filters[k][: sum(sizes[:2])])
            prior = features.unflatten(0, guide.shape[:2]).split(sizes[:2], -1)
        if rebuilds:
            keys = (prior[1], outlook.bias) if prior else None
            adjacency = network.adjacency(own[2], own[1], keys, grouping.sharpness[k], grouping.floor[k])
        return network.group_magnitude(own[0], prior and prior[0], adjacency, grouping.w_beta), adjacency
