"""The paper's learned baselines, from their descriptions, with the call signature of `Network`.

Each U-Net's last layer starts at zero, so that a short training begins from plain gradient descent.
"""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lggs_core.network.config import NetworkConfig
from lggs_core.network.guide import Guide
from lggs_core.sense import SenseOperator, solve

N_POOLS, N_CG_STEPS = 4, 10


class VariationalNetwork(nn.Module):
    """x ← x − |η| Eᴴ(E x − y) − Φ(x), in `n_layers` cascades of U-Nets of width `n_filters`.

    With guide slices s it is L-TGVN (Atalik, Chopra, Sodickson), which also subtracts
    |μ| (I + EᴴE/δ²)⁻¹ (x − H(s, x)): the guide acts only where the data say little. Here H is x less a U-Net.
    """

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config, n_cascades = config, config.n_layers
        self.step = nn.Parameter(torch.ones(n_cascades))
        self.refiners = nn.ModuleList(UNet(config.n_filters, 2) for _ in range(n_cascades))
        if config.n_guides:
            self.trust = nn.Parameter(torch.ones(n_cascades))
            self.log_delta = nn.Parameter(torch.tensor(0.1).log())
            self.guides = nn.ModuleList(UNet(config.n_filters, 2, config.n_guides) for _ in range(n_cascades))

    def forward(
        self,
        centred: Tensor,
        mean: Tensor,
        operator: SenseOperator,
        noise_std: Tensor,
        guide: Guide | None = None,
        on_adjacency: Callable[[Tensor], None] | None = None,
    ) -> Tensor:
        x = centred
        for k, refiner in enumerate(self.refiners):
            change = self.step[k].abs() * (operator.normal(x) - centred) + _on_parts(refiner, x)
            if guide is not None:
                side = _standardised(guide.slices.real)[0].repeat_interleave(x.shape[1], 0)
                prior_term, damping = _on_parts(self.guides[k], x, side), (2 * self.log_delta).exp()
                change = change + self.trust[k].abs() * damping * solve(
                    prior_term, operator, N_CG_STEPS, damping
                )
            x = x - change
        if on_adjacency:  # it has no attention to show
            on_adjacency(x.real.new_zeros(x.shape[0] * x.shape[1], 2, 1, 1))
        return x


class UNet(nn.Module):
    """fastMRI's, to two channels. Each input has an encoder of its own; several are merged at every level."""

    def __init__(self, width: int, *n_inputs: int) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(N_POOLS + 1)]
        self.encoders = nn.ModuleList(
            nn.ModuleList(_block(*pair) for pair in pairwise([n, *widths])) for n in n_inputs
        )
        self.merges = nn.ModuleList(
            nn.Conv2d(len(n_inputs) * n, n, 1) if len(n_inputs) > 1 else nn.Identity() for n in widths
        )
        self.ups = nn.ModuleList(
            _activated(nn.ConvTranspose2d(2 * n, n, 2, 2, bias=False)) for n in widths[:-1]
        )
        self.decoders = nn.ModuleList(_block(2 * n, n) for n in widths[:-1])
        self.last = nn.Conv2d(width, 2, 1)
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, *inputs: Tensor) -> Tensor:
        rows, columns = inputs[0].shape[2:]
        features = [F.pad(each, (0, -columns % 2**N_POOLS, 0, -rows % 2**N_POOLS)) for each in inputs]
        skips = []
        for level, merge in enumerate(self.merges):
            features = [F.avg_pool2d(each, 2) if level else each for each in features]
            features = [encoder[level](each) for encoder, each in zip(self.encoders, features, strict=True)]
            skips.append(merge(torch.cat(features, 1)))
        x = skips.pop()
        for up, decoder in zip(self.ups[::-1], self.decoders[::-1], strict=True):
            x = decoder(torch.cat([up(x), skips.pop()], 1))
        return self.last(x)[..., :rows, :columns]


def _block(n_in: int, n_out: int) -> nn.Module:
    return nn.Sequential(*(_activated(nn.Conv2d(n, n_out, 3, padding=1, bias=False)) for n in (n_in, n_out)))


def _activated(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    return nn.Sequential(layer, nn.InstanceNorm2d(layer.out_channels), nn.LeakyReLU(0.2))


def _standardised(channels: Tensor) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(channels, (2, 3), keepdim=True)
    std = (variance + 1e-6).sqrt()
    return (channels - mean) / std, std


def _on_parts(unet: nn.Module, x: Tensor, *side: Tensor) -> Tensor:
    """`unet` on the standardised real and imaginary parts of `x` (plane, set, row, column), in its scale."""
    parts, std = _standardised(torch.stack([x.real, x.imag], 2).flatten(0, 1))
    return torch.complex(*(unet(parts, *side) * std).unbind(1)).view(x.shape)
