"""The regulariser's operations in plain PyTorch. They are the definition, which faster kernels must match."""

from collections.abc import Callable, Iterator
from itertools import product

import torch
from torch import Size, Tensor

from lggs_core.network.config import NetworkConfig
from lggs_core.network.filters import analyse, polyphase, synthesise

TINY = 1e-12  # under square roots, whose slope at zero is infinite


class Kernels:
    """For images of `shape`, with features in `dtype`, or else in the image's own precision.

    A code is (image, row, column, 2 · channel), and the guides' has an image for each slice. Scores, their
    bias and Γ are (image, member, row, column). Other kernels may lay all of these out differently.
    """

    channel_axis = -1

    def __init__(self, config: NetworkConfig, shape: Size, dtype: torch.dtype | None = None) -> None:
        self.config, self.shape, self.dtype = config, shape, dtype

    @staticmethod
    def compiled(step: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """A `step` made of several kernels, for a compiler to join if there is one."""
        return step

    def from_grid(self, grid: Tensor) -> Tensor:
        """(..., row, column) of the latent grid in these kernels' layout; `to_grid` goes back."""
        return grid

    def to_grid(self, pixels: Tensor) -> Tensor:
        return pixels

    def filter_banks(self, filters: Tensor) -> tuple[Tensor, ...]:
        """One for each layer, from real forms (layer, 2 · out, 2, tap)."""
        return polyphase(filters).unbind()

    def prepare_guide(self, slices: Tensor) -> Tensor:
        """What `analyse_guide` takes, from complex slices (image, guide, row, column)."""
        return slices.flatten(0, 1)

    def analyse_guide(self, guide: Tensor, filters: Tensor) -> Tensor:
        return analyse(guide, filters)

    def analyse(self, image: Tensor, filters: Tensor, plus: Tensor | None) -> Tensor:
        return analyse(image, filters) if plus is None else plus + analyse(image, filters)

    def synthesise(self, code: Tensor, filters: Tensor) -> Tensor:
        return synthesise(code, filters, self.shape)

    def mix(self, matrix: Tensor, code: Tensor) -> Tensor:
        """`matrix` (out, in) applied to the channels of each pixel."""
        return code @ matrix.T

    def similarities(self, query: Tensor, keys: Tensor, window: int, phase_invariant: bool) -> Tensor:
        """−½‖q − k‖², or its maximum over k's phase, for each offset in the window and each key there."""
        query, keys = query[:, None], keys.unflatten(0, (len(query), -1))
        real, imaginary = query.chunk(2, -1)
        rotated = torch.cat([-imaginary, real], -1)  # iq
        scores = []
        key_energy = keys.square().sum(-1, keepdim=True)
        for key, norm in zip(neighbours(keys, window), neighbours(key_energy, window), strict=True):
            inner = (query * key).sum(-1)
            if phase_invariant:
                inner = (inner.square() + (rotated * key).sum(-1).square() + TINY).sqrt()
            scores.append(inner - norm[..., 0] / 2)
        return torch.cat(scores, 1) - query.square().sum(-1) / 2

    def multiply_add(self, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        return a * b + c

    def softmax(self, scores: Tensor, sharpness: Tensor, bias: Tensor | None, floor: Tensor) -> Tensor:
        """Of `sharpness` · `scores` + `bias`, over members. The share `floor` goes to the pixel itself."""
        logits = sharpness * scores if bias is None else self.multiply_add(sharpness, scores, bias)
        adjacency = (1 - floor) * logits.softmax(1)
        adjacency[:, self.config.self_window**2 // 2] += floor
        return adjacency

    def pool(self, own: Tensor, guide: Tensor | None, adjacency: Tensor) -> Tensor:
        """sqrt(Σ_j Γ_j |m_j|²) of each complex channel, over the members m of a pixel's group."""
        members = list(neighbours(energy(own), self.config.self_window))
        if guide is not None:
            for near in neighbours(energy(guide).unflatten(0, (len(own), -1)), self.config.guide_window):
                members += near.unbind(1)
        pooled = torch.full_like(members[0], TINY)
        for weight, member in zip(adjacency[..., None].unbind(1), members, strict=True):
            pooled.addcmul_(weight, member)
        return pooled.sqrt()

    def modulus(self, code: Tensor) -> Tensor:
        return (energy(code) + TINY).sqrt()

    def clip(self, u: Tensor, threshold: Tensor, gain: Tensor | None, xi: Tensor | None) -> Tensor:
        """u · min(1, τ / ξ), the dual form of soft thresholding; ξ is |u| unless given.

        τ is `threshold` (image, channel) times any `gain` (image, channel, row, column).
        """
        tau = threshold[:, None, None] if gain is None else threshold[:, None, None] * gain.movedim(1, -1)
        factor = tau / torch.maximum(self.modulus(u) if xi is None else xi, tau)
        return (u.unflatten(-1, (2, -1)) * factor[..., None, :]).flatten(-2)


def energy(code: Tensor) -> Tensor:
    """|·|² of each complex channel."""
    real, imaginary = code.chunk(2, -1)
    return torch.addcmul(real * real, imaginary, imaginary)


def neighbours(features: Tensor, window: int) -> Iterator[Tensor]:
    """`features` (..., row, column, channel) as seen at each offset of a circular window, row by row."""
    rows, columns = features.shape[-3:-1]
    for dim, n in ((-3, rows), (-2, columns)) * (window > 1):
        halo = [features.narrow(dim, i % n, 1) for i in range(-(window // 2), window // 2)]
        features = torch.cat([*halo[: window // 2], features, *halo[window // 2 :]], dim)
    for i, j in product(range(window), repeat=2):
        yield features[..., i : i + rows, j : j + columns, :]
