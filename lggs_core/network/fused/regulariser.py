"""The dual step of `lggs_core.network.regulariser`, on a `Lattice`."""

import torch
from torch import Tensor

from lggs_core.network.attention import attend
from lggs_core.network.config import NetworkConfig
from lggs_core.network.fused.clipping import Clip
from lggs_core.network.fused.lattice import lattice_of
from lggs_core.network.fused.pooling import Pool
from lggs_core.network.fused.similarity import Similarities
from lggs_core.network.terms import Dual, Grouping, Outlook, Terms

ITSELF = torch.zeros(1, dtype=torch.long)


class FusedRegulariser:
    """Codes and filters are held in `dtype`; sums, scores and the image are float32."""

    def __init__(self, config: NetworkConfig, terms: Terms, shape: torch.Size, dtype: torch.dtype) -> None:
        self.config, self.grouping, self.dtype = config, terms.grouping, dtype
        self.lattice = lattice_of(shape, config.filter_size, config.guide_window)
        self.analysis, self.synthesis = self._banks(terms.analysis), self._banks(terms.synthesis)
        self.thresholds = terms.thresholds.contiguous().unbind()
        self.guide_filters = () if terms.guide_filters is None else self._banks(terms.guide_filters)

    def laid_out(self, outlook: Outlook) -> Outlook:
        """The guide as patches, the bias for each member of Γ, and the gain like a code."""
        lattice, (guide, bias, gain) = self.lattice, outlook
        if guide is not None and bias is not None:
            guide = lattice.with_rim(lattice.unfold(guide.flatten(0, 1), self.dtype))
            rimmed = lattice.with_rim(lattice.flatten(bias))
            near = [rimmed.narrow(-1, offset, lattice.n_pixels) for offset in lattice.neighbours]
            bias = torch.cat([torch.zeros_like(near[0][:, :1]), *near], 1)
        return Outlook(guide, bias, None if gain is None else lattice.flatten(gain.transpose(0, 1), 1))

    def __call__(self, k: int, image: Tensor, dual: Dual, outlook: Outlook) -> tuple[Tensor, Dual]:
        lattice = self.lattice
        u = _mix(self.analysis[k], lattice.unfold(image, self.dtype), dual.code)
        grouping = self.grouping
        magnitude, adjacency = (
            self._magnitude(k, u, dual.adjacency, grouping, outlook) if grouping else (None, None)
        )
        z = Clip.apply(u, self.thresholds[k], outlook.gain, magnitude, lattice.is_live)
        return lattice.fold(_mix(self.synthesis[k].T, z)), Dual(z, adjacency)

    def on_grid(self, adjacency: Tensor) -> Tensor:
        return self.lattice.unflatten(adjacency)

    def _magnitude(
        self, k: int, u: Tensor, adjacency: Tensor | None, grouping: Grouping, outlook: Outlook
    ) -> tuple[Tensor, Tensor | None]:
        config, window = self.config, self.lattice.neighbours
        if outlook.guide is None or outlook.bias is None:  # each pixel is a group of its own
            own = _mix(grouping.transforms[0].to(self.dtype), u)
            pooled = Pool.apply(own, own[:, :0], ITSELF, torch.ones(u.shape[1], 1, u.shape[2]))
            return _mix(grouping.w_beta.to(self.dtype), pooled), None
        rebuilds = k % config.attention_every == 0
        w = grouping.transforms if rebuilds else grouping.transforms[:1]
        sizes = [len(each) for each in w]
        own = _mix(torch.cat(w).to(self.dtype), u).split(sizes)
        prior = _mix(self.guide_filters[k][: sum(sizes[:2])], outlook.guide).split(sizes[:2])
        if rebuilds:
            scores = (
                Similarities.apply(own[2], own[1], ITSELF, False),
                Similarities.apply(own[2], prior[1], window, config.similarity == "phase-invariant"),
            )
            joined = torch.cat([each.flatten(1, 2) for each in scores], 1)
            adjacency = attend(
                torch.addcmul(outlook.bias, grouping.sharpness[k], joined), grouping.floor[k], 0
            )
        pooled = Pool.apply(own[0], prior[0], window, adjacency)
        return _mix(grouping.w_beta.to(self.dtype), pooled), adjacency

    def _banks(self, filters: Tensor) -> tuple[Tensor, ...]:
        return filters.flatten(2).to(self.dtype).contiguous().unbind()


def _mix(matrix: Tensor, code: Tensor, onto: Tensor | None = None) -> Tensor:
    """`onto` + `matrix` · `code` (channel, image, pixel)."""
    flat = code.flatten(1)
    mixed = matrix @ flat if onto is None else torch.addmm(onto.flatten(1), matrix, flat)
    return mixed.unflatten(1, code.shape[1:])
