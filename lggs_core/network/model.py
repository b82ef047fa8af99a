"""LGGS: primal-dual splitting, unrolled, with a regulariser that an earlier scan can guide."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lggs_core.network.attention import Adjacency, Clip, GroupMagnitude
from lggs_core.network.config import NetworkConfig
from lggs_core.network.filters import initial_filters, real_matrix
from lggs_core.network.guide import Guide
from lggs_core.network.lookout import Lookout
from lggs_core.network.regulariser import Regulariser
from lggs_core.network.steering import Steering
from lggs_core.network.terms import Dual, Grouping, Outlook, Terms
from lggs_core.sense import SenseOperator, by_column

if TYPE_CHECKING:
    from lggs_core.network.fused.regulariser import FusedRegulariser


class Network(nn.Module):
    """From x = ỹ and z = 0, each layer computes

        x⁺ = x − η P (EᴴE x − ỹ + B z) + β (x − x⁻)        P = I + γ (I − EᴴE); the paper has β = γ = 0
        u  = z + A (x⁺ + θ (x⁺ − x))
        z⁺ = u · min(1, τ / ξ)

    The guide enters through ξ alone: it sets thresholds, and its pixels never reach the image. The first
    layer's B meets z = 0 and the last layer's dual step never reaches x, so neither has parameters.
    """

    fused: torch.dtype | None = None
    """The precision of the CPU's fast regulariser, or None for its definition."""

    checkpoints: bool = False
    """Compute each layer again in the backward pass, rather than keep its features."""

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
        self.steering = Steering(config) if config.steering_channels else None
        if not config.groups_features:
            return

        score, group = (
            _projection(config.n_score_channels, n_filters),
            _projection(config.n_group_channels, n_filters),
        )
        if config.attends:
            self.w_theta = nn.Parameter(weights(score).clone())
            self.w_phi = nn.Parameter(weights(score).clone())
        self.w_alpha = nn.Parameter(weights(group).clone())
        spread = group[0, ..., 0].abs().T.contiguous() + 1e-3
        self.w_beta = nn.Parameter(spread / spread.sum(1, keepdim=True))
        self.group_magnitude = GroupMagnitude(config)
        if not config.attends:
            return

        self.log_sharpness = constant(math.log(100))
        self.floor_logit = constant(-2.0 if config.self_floor else -math.inf, learned=config.self_floor)
        self.adjacency = Adjacency(config)

    def forward(
        self,
        centred: Tensor,
        mean: Tensor,
        operator: SenseOperator,
        noise_std: Tensor,
        guide: Guide | None = None,
        on_adjacency: Callable[[Tensor], None] | None = None,
    ) -> Tensor:
        """The image (plane, set, row, column) without its `mean` μ, from ỹ of that shape and σ (plane,).

        `on_adjacency` is shown the last Γ (image, member, row, column), where an image is a plane's set.
        """
        if (guide is None) != (self.config.n_guides == 0):
            raise ValueError(f"this network takes {self.config.n_guides} guide slices")
        regulariser = self._regulariser(self._terms(centred.shape[1], operator, noise_std), centred.shape[2:])
        lookout, outlook = Lookout(self, centred, mean, operator, noise_std, guide), Outlook()
        step, momentum, extrapolation = (
            p.unbind() for p in (self.log_step.exp(), self.momentum, self.extrapolation)
        )
        boost = (3 * self.boost).unbind()  # it grows to several, so it must learn faster than the rest

        def layer(
            k: int, x: Tensor, previous: Tensor, dual: Dual, outlook: Outlook
        ) -> tuple[Tensor, Tensor, Dual]:
            velocity = x - previous
            pull, dual = regulariser(k, (x + extrapolation[k] * velocity).flatten(0, 1), dual, outlook)
            gradient = operator.normal(x) - centred + pull.view_as(x)
            if self.config.preconditioned:
                gradient = gradient + boost[k] * (gradient - operator.normal(gradient))
            return x - step[k + 1] * gradient + momentum[k] * velocity, x, dual

        if self.checkpoints and torch.is_grad_enabled():
            layer = partial(checkpoint, layer, use_reentrant=False, preserve_rng_state=False)
        centred = by_column(centred)
        x, previous, dual = centred - step[0] * (operator.normal(centred) - centred), centred, Dual()
        for k in range(self.config.n_layers - 1):
            if news := lookout(k, x.flatten(0, 1)):
                outlook = regulariser.laid_out(news)
            x, previous, dual = layer(k, x, previous, dual, outlook)
        if on_adjacency and dual.adjacency is not None:
            on_adjacency(regulariser.on_grid(dual.adjacency))
        return x.contiguous()

    def _regulariser(self, terms: Terms, shape: torch.Size) -> "Regulariser | FusedRegulariser":
        if self.fused is None:
            return Regulariser(self, terms)
        from lggs_core.network.fused.regulariser import FusedRegulariser  # Numba is slow to import

        return FusedRegulariser(self.config, terms, shape, self.fused)

    def _terms(self, n_sets: int, operator: SenseOperator, noise_std: Tensor) -> Terms:
        analysis = real_matrix(self.analysis)
        rate = 1 / operator.mask.to(noise_std.dtype).mean((1, 2))[:, None]
        affine = self.log_threshold.exp()[:, None] + self.log_noise_gain.exp()[:, None] * noise_std[:, None]
        thresholds = (affine * (rate / 4) ** self.rate_exponent[:, None]).repeat_interleave(n_sets, 1)
        terms = Terms(analysis, real_matrix(self.synthesis), thresholds, None, None)
        if not self.config.groups_features:
            return terms
        if not self.config.attends:
            return terms._replace(grouping=Grouping((real_matrix(self.w_alpha)[..., 0],), self.w_beta.abs()))

        w_alpha, w_phi, w_theta = (real_matrix(w)[..., 0] for w in (self.w_alpha, self.w_phi, self.w_theta))
        sharpness, floor = self.log_sharpness.exp().unbind(), self.floor_logit.sigmoid().unbind()
        return terms._replace(
            grouping=Grouping((w_alpha, w_phi, w_theta), self.w_beta.abs(), sharpness, floor),
            guide_filters=torch.einsum("oc,kcpt->kopt", torch.cat([w_alpha, w_phi]), analysis),
        )


def _projection(n_out: int, n_in: int) -> Tensor:
    """(2, n_out, n_in, 1): semi-orthogonal; the identity if square, so training starts from LPDSNet."""
    real = torch.eye(n_in) if n_out == n_in else nn.init.orthogonal_(torch.empty(n_out, n_in))
    return torch.stack([real, torch.zeros_like(real)])[..., None]
