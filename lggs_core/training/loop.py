"""The training loop."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from lggs_core.errors import LggsError
from lggs_core.network.model import Network
from lggs_core.network.weights import load_weights
from lggs_core.training import ranks
from lggs_core.training.examples import Examples
from lggs_core.training.feed import training_batches, validation_batches
from lggs_core.training.objective import Objective
from lggs_core.training.optimisers import Optimisers, learning_rate
from lggs_core.training.recipe import Recipe
from lggs_core.training.run_folder import RunFolder
from lggs_core.training.step import made_fast
from lggs_core.training.validation import validate

N_CHECKPOINTS = 20
CHECKPOINT_SECONDS = 600
"""A long run saves this often too."""


def initial_network(recipe: Recipe) -> Network:
    network = Network(recipe.network)
    if recipe.start_from:
        trained = load_weights(recipe.start_from).network
        if trained.analysis.shape != network.analysis.shape:
            raise LggsError(f"{recipe.start_from}: the sizes of its layers differ from the recipe's network")
        shapes = {name: p.shape for name, p in network.named_parameters()}
        fitting = {
            n: p for n, p in trained.named_parameters() if p.requires_grad and p.shape == shapes.get(n)
        }
        network.load_state_dict(fitting, strict=False)
    network.checkpoints = recipe.gradient_checkpointing
    return network


@contextmanager
def _memory_explained() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise LggsError(
            "the GPU's free memory cannot hold a training step: set gradient_checkpointing to true, "
            "or lower batch_size or pool_size"
        ) from error


@_memory_explained()
def train(
    recipe: Recipe,
    data: Path,
    output: Path,
    device: torch.device,
    log: Callable[[str], None] = print,
    make_network: Callable[[Recipe], Network] = initial_network,
) -> Path:
    """Train into the folder `output`, or go on from its checkpoint, and return the weights' path.

    Under `torchrun` each process draws examples of its own, and the first validates, writes and logs.
    A resumed run draws new examples, and may have another number of processes.
    """
    device = ranks.join(device)
    torch.manual_seed(recipe.seed)
    network = make_network(recipe).to(device)
    optimisers = Optimisers(network, recipe)
    folder = RunFolder(output, recipe, network, optimisers)
    step, seconds = folder.resume()

    def progress() -> float:
        return min(1, max(step / recipe.steps, seconds / (60 * recipe.minutes) if recipe.minutes else 0))

    if progress() == 1:
        return folder.weights
    validation = validation_batches(recipe, data, device) if ranks.rank() == 0 else []
    batches = training_batches(recipe, data, device, step)
    objective = ranks.in_parallel(made_fast(Objective(network, recipe.lesion_weight), next(batches)))

    start, saved_at, history = time.perf_counter() - seconds, seconds, []
    while (done := progress()) < 1:
        network.zero_grad()
        loss = objective(*next(batches))
        loss.backward()
        history.append(torch.stack([loss.detach(), optimisers.step(done)]))
        # One clock for all, or their rates would differ, and some would wait for ever on a last step.
        step, seconds = step + 1, float(ranks.of_first(torch.tensor(time.perf_counter() - start).double()))
        is_milestone = int(progress() * N_CHECKPOINTS) > int(done * N_CHECKPOINTS)
        if is_milestone or seconds > saved_at + CHECKPOINT_SECONDS:
            recent, history, saved_at = ranks.mean(torch.stack(history)), [], seconds
            if not recent.isfinite().all():
                raise LggsError(f"training diverged before step {step}: lower learning_rate")
            if ranks.rank() == 0:
                log(_record(folder, step, seconds, learning_rate(recipe, done), recent, validation))
    return folder.weights


def _record(
    folder: RunFolder, step: int, seconds: float, rate: float, recent: Tensor, validation: list[Examples]
) -> str:
    """Validate and save. `recent` (step, 2) holds the losses and gradient norms since the last time."""
    with torch.compiler.set_stance("force_eager"):
        errors, picture = validate(folder.network, validation) if validation else ({}, None)
    losses, norms = recent.T.tolist()
    figures = {"step": step, "seconds": seconds, "loss": sum(losses) / len(losses), **errors}
    folder.save(figures)
    curves = {"training/loss": losses, "training/gradient_norm": norms, "training/learning_rate": [rate]}
    folder.plot(step, curves | {f"validation/{name}": [error] for name, error in errors.items()}, picture)
    return "  ".join(f"{name} {value:.6g}" for name, value in figures.items())
