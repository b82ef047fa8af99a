"""Which form of a network runs where. All of them compute `Regulariser`'s step."""

import torch

from lggs_core.network.config import Precision
from lggs_core.network.guide import Guide
from lggs_core.network.model import Network
from lggs_core.network.steering import Steering
from lggs_core.sense import SenseOperator


def fuse(network: Network, precision: Precision = "auto") -> Network:
    """On a CPU, switch `network` to the fused regulariser, which has no window within the image itself."""
    if network.analysis.is_cpu and network.config.self_window == 1:
        # Without the instructions, bfloat16 is emulated and far slower than float32.
        is_native = precision == "auto" and torch.cpu.get_capabilities().get("avx512_bf16")
        network.fused = torch.bfloat16 if is_native else torch.float32
    return network


@torch.no_grad()
def warm_up(network: Network) -> None:
    """Load the kernels, or compile them if no earlier process has, by a problem of a few pixels."""
    ones = torch.ones(1, max(1, network.config.n_guides), 8, 8, device=network.analysis.device)
    images = ones.to(torch.cfloat)
    guide = Guide(images, ones > 0) if network.config.n_guides else None
    network(
        images[:, :1],
        images[:, :1, :1, :1],
        SenseOperator(images[:, :1, None], ones[:, 0] > 0),
        ones[:, 0, 0, 0],
        guide,
    )


def compile_parts(network: Network) -> Network:
    """Let `torch.compile` fuse the definition's pointwise work. It takes seconds in every new process."""
    for part in network.children():
        if not isinstance(part, Steering):  # it has complex arguments, which the compiler lacks
            part.compile(dynamic=False)
    return network
