import torch

from benchmarks.network import examples
from lggs_core.network.kernels import Kernels
from lggs_core.training.objective import Objective
from lggs_core.training.step import made_fast
from tests.lggs_core.network.small import SMALL, kernels_in, shaken


def test_the_fast_step_has_the_loss_and_gradients_of_the_plain_one():
    batch = examples(3, (20, 14), torch.rand(20, 14) < 0.4, SMALL.n_guides, torch.device("cpu"))
    batch.mask[1] = batch.mask[1, :, :1].clone()  # a whole readout
    batch.maps[2, :, 5:9] = 0
    network, results = shaken(SMALL).float(), []
    network.log_threshold.data -= 2
    plain = Objective(network, 8)
    fast = made_fast(plain, batch)
    assert network.kernels is not Kernels
    for step, network.kernels in ((plain, Kernels), (fast, kernels_in(torch.float32))):
        network.zero_grad()
        loss = step(*batch)
        (3 * loss).backward()
        results.append([loss.detach(), *(p.grad for p in network.parameters() if p.requires_grad)])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)
