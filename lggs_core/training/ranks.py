"""The processes that `torchrun` starts for one run. A process alone is the first of one."""

import atexit
import os
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch import distributed as dist

from lggs_core.device import pick_device

T = TypeVar("T")


def join(device: torch.device) -> torch.device:
    """Meet the other processes, if there are any, and return this one's device."""
    is_launched = dist.is_torchelastic_launched()
    if device.type == "cuda" and is_launched:
        device = pick_device(f"cuda:{os.environ['LOCAL_RANK']}")
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # a graph is captured on the current device, wherever its tensors are
    if is_launched and not dist.is_initialized():
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)
    return device


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def n_on_this_machine() -> int:
    return int(os.environ["LOCAL_WORLD_SIZE"]) if dist.is_initialized() else 1


def in_parallel(module: nn.Module) -> nn.Module:
    """`module`, with its gradients averaged over the processes."""
    return nn.parallel.DistributedDataParallel(module) if dist.is_initialized() else module


def mean(values: Tensor) -> Tensor:
    if not dist.is_initialized():
        return values
    dist.all_reduce(values)
    return values / dist.get_world_size()


def of_first(values: Tensor) -> Tensor:
    """The first process's `values`, for what all must agree on."""
    if dist.is_initialized():
        dist.broadcast(values, 0)
    return values


def object_of_first(value: T) -> T:
    values = [value]
    if dist.is_initialized():
        dist.broadcast_object_list(values, 0, device=torch.device("cpu"))
    return values[0]
