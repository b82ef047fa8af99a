"""The training loop."""

import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from lggs_core.errors import LggsError
from lggs_core.network.model import Network
from lggs_core.network.weights import load_weights, save_weights
from lggs_core.training.examples import Examples
from lggs_core.training.feed import training_batches, validation_batches
from lggs_core.training.objective import Objective
from lggs_core.training.recipe import Recipe
from lggs_core.training.soap import Soap

N_CHECKPOINTS = 20
WARM_UP = 0.02


def train(
    recipe: Recipe, data: Path, output: Path, device: torch.device, log: Callable[[str], None] = print
) -> Path:
    """Train into the folder `output`, or go on from its checkpoint, and return the weights' path."""
    torch.manual_seed(recipe.seed)
    network = _initial_network(recipe).to(device)
    optimisers = _optimisers(network, recipe.learning_rate)
    step, seconds = _resume(output / "checkpoint.pt", recipe, network, optimisers)
    validation = validation_batches(recipe, data, device)
    batches = training_batches(recipe, data, device, step)
    output.mkdir(parents=True, exist_ok=True)
    objective = Objective(network, recipe.lesion_weight)
    loss_of = _graphed(objective, next(batches)) if device.type == "cuda" else objective

    def progress() -> float:
        return min(1, max(step / recipe.steps, seconds / (60 * recipe.minutes) if recipe.minutes else 0))

    start, losses = time.perf_counter() - seconds, []
    while (done := progress()) < 1:
        network.zero_grad()
        loss = loss_of(*next(batches))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        for optimiser in optimisers:
            for group in optimiser.param_groups:  # up quickly, hold, then down to zero
                group["lr"] = group["peak"] * min(0.05 + done / WARM_UP, 1, 1.25 * (1 - done))
            optimiser.step()
        losses.append(loss.detach().clone())
        step, seconds = step + 1, time.perf_counter() - start
        if int(progress() * N_CHECKPOINTS) > int(done * N_CHECKPOINTS):
            mean_loss, losses = torch.stack(losses).mean(), []
            if not mean_loss.isfinite():
                raise LggsError(f"training diverged before step {step}: lower learning_rate")
            figures = {"step": step, "seconds": seconds, "loss": float(mean_loss)}
            with torch.compiler.set_stance("force_eager"):
                figures |= objective.errors(validation) if validation else {}
            _save(output, recipe, network, optimisers, figures)
            log("  ".join(f"{name} {value:.5g}" for name, value in figures.items()))
    return output / "weights.safetensors"


def _initial_network(recipe: Recipe) -> Network:
    network = Network(recipe.network)
    if recipe.start_from:
        trained = load_weights(recipe.start_from).network
        state = {name: p for name, p in trained.named_parameters() if p.requires_grad}
        try:
            network.load_state_dict(state, strict=False)
        except RuntimeError as error:
            raise LggsError(f"{recipe.start_from}: its sizes differ from the recipe's network") from error
    return network


def _optimisers(network: Network, rate: float) -> list[torch.optim.Optimizer]:
    learned = {name: p for name, p in network.named_parameters() if p.requires_grad}
    filters = [learned.pop("analysis"), learned.pop("synthesis")]
    transforms = [learned.pop(name) for name in list(learned) if name.startswith("w_")]
    groups = [{"params": list(learned.values()), "lr": 5 * rate}, {"params": transforms, "lr": rate}]
    optimisers = [Soap(filters, rate), torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)]
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["peak"] = group["lr"]
    return optimisers


def _graphed(objective: Objective, sample: Examples) -> Callable[..., Any]:
    """On a GPU, fuse the pointwise work and replay each step as one graph: launches would cost the most."""
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    warnings.filterwarnings("ignore", "The AccumulateGrad node's stream")  # capture has a stream of its own
    for part in objective.network.children():
        part.compile(dynamic=False)
    return torch.cuda.make_graphed_callables(objective, tuple(sample))


def _resume(
    path: Path, recipe: Recipe, network: Network, optimisers: list[torch.optim.Optimizer]
) -> tuple[int, float]:
    if not path.exists():
        return 0, 0.0
    checkpoint = torch.load(path, network.analysis.device)
    if checkpoint["recipe"] != recipe.model_dump_json(exclude={"start_from"}):
        raise LggsError(f"{path.parent} holds a run of another recipe: choose another output folder")
    network.load_state_dict(checkpoint["network"])
    for optimiser, state in zip(optimisers, checkpoint["optimisers"], strict=True):
        optimiser.load_state_dict(state)
    return checkpoint["step"], checkpoint["seconds"]


def _save(
    output: Path,
    recipe: Recipe,
    network: Network,
    optimisers: list[torch.optim.Optimizer],
    figures: dict[str, Any],
) -> None:
    save_weights(network, figures["step"], output / "weights.safetensors")
    states = {"network": network.state_dict(), "optimisers": [o.state_dict() for o in optimisers]}
    described = recipe.model_dump_json(exclude={"start_from"})
    torch.save({"recipe": described, **states, **figures}, output / "checkpoint.partial")
    (output / "checkpoint.partial").replace(output / "checkpoint.pt")
    with (output / "log.jsonl").open("a") as log:
        print(json.dumps(figures), file=log)
