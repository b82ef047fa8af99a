"""Guided group thresholding: circulant attention decides how strongly each feature is suppressed.

Codes are (image, row, column, 2 · channel). Guide features have a guide axis after the first.
"""

from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor, nn

from lggs_core.network.config import NetworkConfig

TINY = 1e-12  # under square roots, whose slope at zero is infinite


def energy(code: Tensor) -> Tensor:
    """|·|² of each complex channel."""
    real, imaginary = code.chunk(2, -1)
    return torch.addcmul(real * real, imaginary, imaginary)


def neighbours(features: Tensor, window: int) -> Iterator[Tensor]:
    """`features` (..., row, column, channel) as seen at each offset of a circular window, row by row."""
    rows, columns = features.shape[-3:-1]
    for dim, n in ((-3, rows), (-2, columns)) * (window > 1):
        rim = [features.narrow(dim, i % n, 1) for i in range(-(window // 2), window // 2)]
        features = torch.cat([*rim[: window // 2], features, *rim[window // 2 :]], dim)
    for i, j in product(range(window), repeat=2):
        yield features[..., i : i + rows, j : j + columns, :]


def similarities(query: Tensor, keys: Tensor, window: int, phase_invariant: bool) -> Tensor:
    """−½‖q − k‖² for each key in the window, or its maximum over the key's phase.

    From a query (image, row, column, channel) and keys (image, source, row, column, channel) to
    (image, offset, source, row, column, 1).
    """
    query = query[:, None]
    real, imaginary = query.chunk(2, -1)
    turned = torch.cat([-imaginary, real], -1)  # iq
    scores = []
    key_energy = keys.square().sum(-1, keepdim=True)
    for key, norm in zip(neighbours(keys, window), neighbours(key_energy, window), strict=True):
        inner = (query * key).sum(-1, keepdim=True)
        if phase_invariant:
            inner = (inner.square() + (turned * key).sum(-1, keepdim=True).square() + TINY).sqrt()
        scores.append(inner - norm / 2)
    return torch.stack(scores, 1) - query.square().sum(-1, keepdim=True)[:, None] / 2


def attend(scores: Tensor, floor: Tensor, itself: int) -> Tensor:
    """Γ from scores (image, member, ...). The share `floor` always goes to the member `itself`."""
    adjacency = (1 - floor) * scores.softmax(1)
    adjacency[:, itself] += floor
    return adjacency


class Adjacency(nn.Module):
    """Γ (image, neighbour, row, column, 1): one softmax over the image's own window, then the guides'."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        guide: tuple[Tensor, Tensor] | None,
        sharpness: Tensor,
        floor: Tensor,
    ) -> Tensor:
        """`query` is W_θ u, `key` W_φ u, and `guide` is W_φ v with its bias (..., row, column, 1)."""
        config = self.config
        scores = sharpness * similarities(query, key[:, None], config.self_window, False).flatten(1, 2)
        if guide is not None:
            keys, bias = guide
            cross = similarities(query, keys, config.guide_window, config.similarity == "phase-invariant")
            biases = torch.stack(list(neighbours(bias, config.guide_window)), 1)
            scores = torch.cat([scores, (sharpness * cross + biases).flatten(1, 2)], 1)
        return attend(scores, floor, config.self_window**2 // 2)


class GroupMagnitude(nn.Module):
    """ξ = W_β sqrt(Σ_j Γ_j |W_α ·_j|²) over the image's own window and the guides'."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config

    def forward(self, own: Tensor, guide: Tensor | None, adjacency: Tensor, w_beta: Tensor) -> Tensor:
        """`own` is W_α u and `guide` is W_α v."""
        members = list(neighbours(energy(own), self.config.self_window))
        if guide is not None:
            members += [
                one for near in neighbours(energy(guide), self.config.guide_window) for one in near.unbind(1)
            ]
        pooled = torch.full_like(members[0], TINY)
        for weight, member in zip(adjacency.unbind(1), members, strict=True):
            pooled.addcmul_(weight, member)
        return pooled.sqrt() @ w_beta.T


class Clip(nn.Module):
    """u · min(1, τ / ξ), the dual form of soft thresholding; ξ is |u| unless given."""

    def forward(self, code: Tensor, threshold: Tensor, magnitude: Tensor | None = None) -> Tensor:
        if magnitude is None:
            magnitude = (energy(code) + TINY).sqrt()
        factor = threshold / torch.maximum(magnitude, threshold)
        return (code.unflatten(-1, (2, -1)) * factor[..., None, :]).flatten(-2)
