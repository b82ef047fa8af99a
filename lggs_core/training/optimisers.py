"""How gradients become steps."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from lggs_core.training.recipe import Recipe
from lggs_core.training.soap import Soap

WARM_UP = 0.02


class Optimisers:
    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self.recipe = recipe
        learned = {name: p for name, p in network.named_parameters() if p.requires_grad}
        self.parameters = list(learned.values())
        steering = [learned.pop(name) for name in [*learned] if name.startswith("steering.")]
        filters = [learned.pop("analysis"), learned.pop("synthesis")] if recipe.optimiser == "soap" else []
        matrices = [learned.pop(name) for name, p in [*learned.items()] if p.ndim > 2 or name == "w_beta"]
        rate = recipe.learning_rate
        by_adam: list[dict[str, Any]] = [
            {"params": list(learned.values()), "lr": recipe.scalar_rate * rate},
            {"params": matrices},
        ]
        by_soap: list[dict[str, Any]] = [{"params": filters}]
        for parameter in steering:
            groups = by_soap if filters and parameter.ndim > 1 else by_adam
            groups.append({"params": [parameter], "lr": recipe.steering_rate * rate})
        adam = torch.optim.Adam(by_adam, rate, betas=(0.9, 0.99 if filters else 0.999), fused=True)
        self.optimisers = [Soap(by_soap, rate), adam] if filters else [adam]
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["peak"] = group["lr"]

    def step(self, done: float) -> Tensor:
        """Step at the rate for the share `done` of the run, and return the norm of the unclipped gradient."""
        norm = nn.utils.clip_grad_norm_(self.parameters, self.recipe.gradient_clip)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * learning_rate(self.recipe, done) / self.recipe.learning_rate
            optimiser.step()
        return norm

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimiser.state_dict() for optimiser in self.optimisers]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for optimiser, state in zip(self.optimisers, states, strict=True):
            optimiser.load_state_dict(state)


def learning_rate(recipe: Recipe, done: float) -> float:
    if recipe.schedule == "cosine":
        height = (1 + math.cos(math.pi * done)) / 2
    else:  # up quickly, hold, then down
        height = min(0.05 + done / WARM_UP, 1, 1.25 * (1 - done))
    return recipe.final_learning_rate + height * (recipe.learning_rate - recipe.final_learning_rate)
