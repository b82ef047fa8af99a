"""SOAP (Vyas et al., arXiv 2409.11321): Adam in the eigenbasis of the gradient's own statistics.

Neighbouring taps of a filter see almost the same pixels, so their gradients are strongly correlated, and
Adam, which scales each tap alone, makes slow progress on fine detail.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from lggs_core.training import ranks

MOMENTUM, MEMORY = 0.9, 0.99


class Soap(torch.optim.Optimizer):
    """For weights (..., part, out, in, tap); each leading index is a matrix of its own."""

    def __init__(self, parameters: ParamsT, lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                by_output = parameter.transpose(-4, -3)
                update = _update(parameter.grad.transpose(-4, -3).flatten(-3), self.state[parameter])
                by_output.sub_(update.view_as(by_output), alpha=group["lr"])


def _update(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    def average(name: str, value: Tensor, keep: float) -> Tensor:
        state[name] = torch.lerp(value, state.get(name, value), min(keep, 1 - 1 / n))
        return state[name]

    n = state["n"] = state.get("n", 0) + 1
    covariances = (
        average("left", gradient @ gradient.mT, MEMORY),
        average("right", gradient.mT @ gradient, MEMORY),
    )
    if n & (n - 1) == 0 or n % 200 == 0:  # the statistics settle, and eigenvectors are dear
        state["bases"] = [_eigenvectors(c) for c in covariances]
    left, right = state["bases"]
    mean = left.mT @ average("mean", gradient, MOMENTUM) @ right
    power = average("power", (left.mT @ gradient @ right).square(), MEMORY)
    return left @ (mean / (power.sqrt() + 1e-12)).clamp(-2, 2) @ right.mT


def _eigenvectors(covariance: Tensor) -> Tensor:
    """They are not unique, so unlike machines could choose differently, and their weights drift apart."""
    vectors = torch.linalg.eigh(covariance.nan_to_num().double()).eigenvectors  # the loop reports divergence
    return ranks.of_first(vectors.float().contiguous())
