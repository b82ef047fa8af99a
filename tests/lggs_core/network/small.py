"""Small networks and problems."""

from functools import partial

import torch

from lggs_core.network.config import NetworkConfig
from lggs_core.network.fused.kernels import FusedKernels
from lggs_core.network.guide import Guide
from lggs_core.network.kernels import Kernels
from lggs_core.network.model import Network
from lggs_core.sense import SenseOperator

SMALL = NetworkConfig(
    n_layers=3, n_filters=4, filter_size=3, n_score_channels=2, n_group_channels=3, n_guides=2
)
EXTRAS = {"momentum": True, "preconditioned": True, "self_floor": True, "rate_adaptive": True}
STEERED = {"steering_channels": 3, "steering_every": 2, "n_layers": 4}


def kernels_in(dtype):
    """The fused ones, whatever the processor has instructions for; or the plain ones for None."""
    return partial(FusedKernels, dtype=dtype) if dtype else Kernels


def shaken(config):
    """In float64, with every parameter away from its start, and thresholds that clip about half the code."""
    network = Network(config).double()
    with torch.no_grad():
        for parameter in filter(lambda p: p.requires_grad, network.parameters()):
            parameter += 0.15 * torch.randn_like(parameter)
        network.log_threshold += 4.5
        if config.attends:
            network.log_sharpness -= 3.5
    return network


def problem(config, shape=(9, 12), dtype=torch.cdouble):
    maps = torch.randn(1, 1, 2, *shape, dtype=dtype)
    mask = (torch.arange(shape[0]) % 2 == 0)[None, :, None]
    operator = SenseOperator(maps / maps.norm(dim=2, keepdim=True), mask)
    slices = torch.randn(1, config.n_guides, *shape, dtype=dtype)
    guide = Guide(slices, torch.ones(slices.shape, dtype=torch.bool)) if config.n_guides else None
    centred, mean = torch.randn(1, 1, *shape, dtype=dtype), torch.randn(1, 1, 1, 1, dtype=dtype)
    return centred, mean, operator, torch.tensor([0.3], dtype=maps.real.dtype), guide
