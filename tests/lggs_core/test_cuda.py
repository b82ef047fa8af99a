"""The GPU must give the CPU's results. Skipped where there is none."""

import pytest
import torch

from lggs_core.calibration import estimate_maps
from lggs_core.inference import Prior, run_networks
from lggs_core.kspace import KSpace
from lggs_core.network.weights import GUIDED, UNGUIDED, load_weights
from lggs_core.problem import Encoding, Problem
from lggs_core.simulation.head import Head, axial_grid
from lggs_core.simulation.scanner import Protocol, acquire

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("is_guided", [False, True])
def test_maps_and_networks_agree_with_the_cpu(is_guided):
    head = Head().sample(axial_grid(3))
    scan = acquire(head, Protocol(acceleration=6))
    kspace = KSpace.from_dense(scan.kspace.transpose(0, 1), (scan.imaging | scan.reference)[..., None])
    prior = Prior(head.data, (torch.arange(208) < 150).expand(head.grid.shape))

    def image_on(device):
        maps = estimate_maps(kspace.central((24, 208)), 0.02, 0.02, "auto", device)
        problem = Problem(Encoding(kspace, maps, device), 1.0, 0.02)
        guided, unguided = (load_weights(path).network.to(device) for path in (GUIDED, UNGUIDED))
        batches = run_networks(
            problem, problem.subtract_means(), unguided, (guided, prior) if is_guided else None
        )
        return torch.cat([batch.image for batch in batches]).abs()

    on_cpu, on_gpu = image_on(torch.device("cpu")), image_on(torch.device("cuda"))
    assert (on_gpu - on_cpu).norm() < 2e-3 * on_cpu.norm()
