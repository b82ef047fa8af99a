"""LGGS: primal-dual splitting, unrolled, with a regulariser that an earlier scan can guide."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lggs_core.network.attention import Adjacency, Clip, GroupMagnitude
from lggs_core.network.config import NetworkConfig
from lggs_core.network.filters import analyse, initial_filters, polyphase, real_matrix, synthesise
from lggs_core.network.guide import Guide
from lggs_core.sense import SenseOperator


class Network(nn.Module):
    """From x = ỹ and z = 0, each layer computes

        x⁺ = x − η P (EᴴE x − ỹ + B z) + β (x − x⁻)        P = I + γ (I − EᴴE); the paper has β = γ = 0
        u  = z + A (x⁺ + θ (x⁺ − x))
        z⁺ = u · min(1, τ / ξ)

    The guide enters through ξ alone: it sets thresholds, and its pixels never reach the image. The first
    layer's B meets z = 0 and the last layer's dual step never reaches x, so neither has parameters.
    """

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        n_dual, n_filters = config.n_layers - 1, config.n_filters

        def constant(value: float, *shape: int, learned: bool = True) -> nn.Parameter:
            return nn.Parameter(torch.full((n_dual, *shape), value), requires_grad=learned)

        def weights(parts: Tensor) -> Tensor:
            return torch.cat([parts, torch.zeros_like(parts)]) if config.widely_linear else parts

        filters = weights(initial_filters(n_filters, config.filter_size)).expand(n_dual, -1, -1, -1, -1)
        self.analysis = nn.Parameter(filters.clone())  # A
        self.synthesis = nn.Parameter(filters.clone())  # Bᴴ
        self.log_step = nn.Parameter(torch.zeros(config.n_layers))  # η
        self.momentum = constant(0.0, learned=config.momentum)  # β
        self.boost = constant(0.0, learned=config.preconditioned)  # γ
        self.extrapolation = constant(0.0)  # θ
        self.log_threshold = constant(math.log(0.005), n_filters)  # τ = (τ₀ + τ₁ σ) (rate / 4)^κ
        self.log_noise_gain = constant(math.log(0.1), n_filters)
        self.rate_exponent = constant(0.0, n_filters, learned=config.rate_adaptive)
        self.clip = Clip()
        if not config.groups_features:
            return

        score, group = (
            _projection(config.n_score_channels, n_filters),
            _projection(config.n_group_channels, n_filters),
        )
        self.w_theta = nn.Parameter(weights(score).clone())
        self.w_phi = nn.Parameter(weights(score).clone())
        self.w_alpha = nn.Parameter(weights(group).clone())
        spread = group[0, ..., 0].abs().T.contiguous() + 1e-3
        self.w_beta = nn.Parameter(spread / spread.sum(1, keepdim=True))
        self.log_sharpness = constant(math.log(100))
        self.floor_logit = constant(-2.0 if config.self_floor else -math.inf, learned=config.self_floor)
        self.adjacency = Adjacency(config)
        self.group_magnitude = GroupMagnitude(config)

    def forward(
        self,
        centred: Tensor,
        operator: SenseOperator,
        noise_std: Tensor,
        guide: Guide | None = None,
        on_adjacency: Callable[[Tensor], None] | None = None,
    ) -> Tensor:
        """The image (plane, set, row, column) without its mean, from ỹ of that shape and σ (plane,).

        `on_adjacency` is shown the last Γ.
        """
        if (guide is None) != (self.config.n_guides == 0):
            raise ValueError(f"this network takes {self.config.n_guides} guide slices")
        n_sets, shape = centred.shape[1], centred.shape[2:]
        analysis, synthesis = (polyphase(real_matrix(f)).unbind() for f in (self.analysis, self.synthesis))
        step, momentum, extrapolation = (
            p.unbind() for p in (self.log_step.exp(), self.momentum, self.extrapolation)
        )
        boost = (3 * self.boost).unbind()  # it grows to several, so it must learn faster than the rest
        thresholds = self._thresholds(noise_std, operator.mask).repeat_interleave(n_sets, 1).unbind()
        grouping = _Grouping(self, analysis, guide, n_sets) if self.config.groups_features else None

        previous, z = centred, torch.zeros((), device=centred.device)
        x = centred - step[0] * (operator.normal(centred) - centred)
        for k in range(self.config.n_layers - 1):
            velocity = x - previous
            u = z + analyse((x + extrapolation[k] * velocity).flatten(0, 1), analysis[k])
            z = self.clip(u, thresholds[k], grouping.magnitude(u, k) if grouping else None)
            gradient = operator.normal(x) - centred + synthesise(z, synthesis[k], shape).view_as(x)
            if self.config.preconditioned:
                gradient = gradient + boost[k] * (gradient - operator.normal(gradient))
            previous, x = x, x - step[k + 1] * gradient + momentum[k] * velocity
        if grouping and on_adjacency:
            on_adjacency(grouping.adjacency)
        return x

    def _thresholds(self, noise_std: Tensor, mask: Tensor) -> Tensor:
        """τ (layer, plane, 1, 1, channel)."""
        rate = 1 / mask.to(noise_std.dtype).mean((1, 2))[:, None]
        affine = self.log_threshold.exp()[:, None] + self.log_noise_gain.exp()[:, None] * noise_std[:, None]
        return (affine * (rate / 4) ** self.rate_exponent[:, None])[:, :, None, None]


class _Grouping:
    """ξ for each layer of one forward pass; it holds Γ between the layers that rebuild it."""

    def __init__(
        self, network: Network, analysis: tuple[Tensor, ...], guide: Guide | None, n_sets: int
    ) -> None:
        self.network, self.analysis, self.guide = network, analysis, guide
        transforms = network.w_alpha, network.w_phi, network.w_theta
        self.transforms = [real_matrix(w)[..., 0] for w in transforms]
        self.w_beta = network.w_beta.abs()
        if guide is not None:
            # A filter that overlaps the prior's border sees a false edge, and a second set's folded
            # tissue lies elsewhere in the head: the guide is valid for neither.
            size = network.config.filter_size
            outside = F.max_pool2d((~guide.valid).float(), size, 2, size // 2) > 0
            first_set = (torch.arange(n_sets, device=outside.device) == 0)[:, None, None, None]
            self.valid = (~outside[:, None] & first_set).flatten(0, 1)[..., None]
            self.slices = guide.slices.repeat_interleave(n_sets, 0)

    def magnitude(self, u: Tensor, k: int) -> Tensor:
        network = self.network
        rebuilds = k % network.config.attention_every == 0
        w = self.transforms if rebuilds else self.transforms[:1]
        own = (u @ torch.cat(w).T).split([len(each) for each in w], -1)
        guide = self._guide_features(w[:2], k)
        if rebuilds:
            self.adjacency = network.adjacency(
                own[2],
                own[1],
                (guide[1], self.valid) if guide else None,
                network.log_sharpness[k].exp(),
                network.floor_logit[k].sigmoid(),
            )
        return network.group_magnitude(own[0], guide[0] if guide else None, self.adjacency, self.w_beta)

    def _guide_features(self, w: list[Tensor], k: int) -> tuple[Tensor, ...]:
        """W A w_g for each W, as one filter bank, so that the guide's own code is never formed."""
        if self.guide is None:
            return ()
        features = analyse(self.slices.flatten(0, 1), torch.tensordot(torch.cat(w), self.analysis[k], 1))
        return features.unflatten(0, self.slices.shape[:2]).split([len(each) for each in w], -1)


def _projection(n_out: int, n_in: int) -> Tensor:
    """(2, n_out, n_in, 1): semi-orthogonal; the identity if square, so training starts from LPDSNet."""
    real = torch.eye(n_in) if n_out == n_in else nn.init.orthogonal_(torch.empty(n_out, n_in))
    return torch.stack([real, torch.zeros_like(real)])[..., None]
