"""The forward and backward pass of a training step, made fast for its device."""

import warnings
from typing import Any, cast

import torch
from torch import Tensor, nn

from lggs_core.batches import stream_jobs
from lggs_core.network.forms import compile_parts, fuse
from lggs_core.network.model import Network
from lggs_core.sense import narrowest
from lggs_core.training.examples import Examples
from lggs_core.training.objective import Objective


def made_fast(objective: Objective, sample: Examples) -> nn.Module:
    """A module with the same loss and gradients, for batches like `sample`."""
    if sample.centred.is_cpu:
        if isinstance(objective.network, Network):  # and not a baseline to compare with
            fuse(objective.network)
        return _ByCore(objective)
    # On a GPU, launches would cost the most, so each step is replayed as one graph.
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    warnings.filterwarnings("ignore", "The AccumulateGrad node's stream")  # capture has a stream of its own
    compile_parts(objective.network)
    return cast(nn.Module, torch.cuda.make_graphed_callables(objective, tuple(sample)))


class _ByCore(nn.Module):
    """Each core takes one example at a time through both passes, so only those hold any features."""

    def __init__(self, objective: nn.Module) -> None:
        super().__init__()
        self.objective = objective

    def forward(self, *fields: Tensor) -> Tensor:
        learned = [parameter for parameter in self.parameters() if parameter.requires_grad]
        batch = Examples(*fields)

        @torch.enable_grad()
        def share(one: slice) -> tuple[Tensor, ...]:
            loss = self.objective(*_trimmed(Examples(*(field[one] for field in batch)))) / len(batch.mask)
            return loss.detach(), *torch.autograd.grad(loss, learned)

        n = len(batch.mask)
        shares = stream_jobs(((slice(i, i + 1), share) for i in range(n)), n, batch.mask.device)
        loss, *gradients = map(sum, zip(*shares, strict=True))
        return _Differentiated.apply(loss, gradients, *learned)


def _trimmed(example: Examples) -> Examples:
    """Without what only made it fit a batch: coils of zeros, and the columns of a mask of whole lines."""
    is_used = example.maps.movedim(2, 0).flatten(1).any(1)
    return example._replace(maps=example.maps[:, :, is_used], mask=narrowest(example.mask))


class _Differentiated(torch.autograd.Function):
    """A loss whose gradients are known, so that `backward` and DistributedDataParallel work as ever."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: list[Tensor], *parameters: Tensor) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(d_loss * gradient for gradient in ctx.gradients)
