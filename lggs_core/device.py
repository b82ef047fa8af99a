"""Where tensors are worked on."""

import logging
import threading
from functools import cache

import torch

from lggs_core.errors import LggsError

_LOADING = threading.Lock()


def pick_device(name: str = "auto") -> torch.device:
    """The named device; "auto" is the GPU if there is one that works."""
    if name == "cpu":
        return torch.device(name)
    if name.startswith("cuda") and (fault := _cuda_fault()):
        raise LggsError(f"the device {name!r} cannot be used: {fault}")
    gpus = [f"cuda:{index}" for index in range(n_usable_gpus())]
    available = ["cpu", *["cuda"] * bool(gpus), *gpus]
    if name == "auto":
        return torch.device("cuda" if gpus else "cpu")
    if name not in available:
        raise LggsError(
            f"the device {name!r} is not available; this machine has auto, {', '.join(available)}"
        )
    return torch.device(name)


@cache
def n_usable_gpus() -> int:
    if fault := _cuda_fault():
        logging.getLogger("lggs").warning("the GPU cannot be used, so the CPU is: %s", fault)
        return 0
    return torch.cuda.device_count()


def _cuda_fault() -> str | None:
    """PyTorch counts the GPUs that the driver lists, even if that is too old for it."""
    try:
        if torch.cuda.device_count():
            torch.cuda.init()
    except RuntimeError as error:
        return " ".join(str(error).split()).partition(". ")[0]
    return None


def load_linear_algebra(device: torch.device) -> None:
    """PyTorch loads it for CUDA on first use, and fails if two threads are the first."""
    if device.type == "cuda":
        with _LOADING:
            _first_use(device)


@cache
def _first_use(device: torch.device) -> None:
    torch.linalg.eigh(torch.eye(2, device=device))
