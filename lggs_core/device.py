"""Where tensors are worked on."""

import torch

from lggs_core.errors import LggsError


def pick_device(name: str = "auto") -> torch.device:
    """The named device; "auto" is the GPU if there is one."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", *["cuda"] * bool(gpus), *gpus]
    if name == "auto":
        return torch.device("cuda" if gpus else "cpu")
    if name not in available:
        raise LggsError(
            f"the device {name!r} is not available; this machine has auto, {', '.join(available)}"
        )
    return torch.device(name)
