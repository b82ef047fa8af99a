"""The network against an independent transcription of its equations."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from lggs_core.network.forms import fuse
from lggs_core.network.guide import guide_slices
from lggs_core.network.weights import GUIDED, UNGUIDED, load_weights
from lggs_core.sense import SenseOperator, subtract_mean
from tests.lggs_core.network import reference
from tests.lggs_core.network.small import EXTRAS, SMALL, STEERED, problem, shaken


def by_the_equations(network, centred, mean, operator, noise_std, guide):
    shape = centred.shape[2:]
    none = np.zeros((0, *shape), bool)
    return reference.unroll(
        network.config,
        {name: value.double().numpy() for name, value in network.state_dict().items()},
        centred[0, 0].numpy(),
        mean.item(),
        operator.maps[0, 0].numpy(),
        operator.mask[0].expand(shape).numpy(),
        noise_std.item(),
        *((each[0].numpy() for each in guide) if guide else (none, none)),
    )


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"n_guides": 0},
        {"n_guides": 0, "channel_groups": True},
        {"n_guides": 0, "self_window": 3, "self_floor": True},
        {"n_guides": 5, "guide_window": 1},
        {"n_guides": 1, "guide_window": 7, "self_window": 3, "filter_size": 7},
        {"similarity": "plain"},
        {"attention_every": 2, "n_layers": 5},
        {"widely_linear": True},
        {"guide_fit": True},
        EXTRAS,
        STEERED,
        STEERED | {"n_guides": 0},
        STEERED | {"n_guides": 3, "guide_fit": True, "steering_every": 3},
    ],
    ids=str,
)
def test_each_part_is_its_equations(changes):
    config = replace(SMALL, **changes)
    network, (*inputs, guide) = shaken(config), problem(config)
    if guide:
        guide.valid[:, -1, :, 8:] = False
    image = network(*inputs, guide)[0, 0].detach()
    np.testing.assert_allclose(image, by_the_equations(network, *inputs, guide), atol=1e-8)


def follow_up(config, dtype):
    """Like tissue, so that trained thresholds bite. The prior is shifted, brighter, and ends at one side."""
    random, shape = np.random.default_rng(0), (35, 20)

    def noise(*size):
        return torch.view_as_complex(torch.tensor(random.normal(size=(*size, *shape, 2)))).to(dtype)

    texture = ndimage.gaussian_filter(random.normal(size=(3, *shape)), (1, 1.5, 1.5))
    tissue = torch.tensor(1 + 0.3 * np.tanh(2 * texture / texture.std())).to(dtype)
    prior = 1.1 * torch.lerp(tissue, tissue.roll(1, 1), 0.4) + 0.01 * noise(3)
    valid = (torch.arange(shape[0])[:, None] < torch.tensor([26, 29, 32])[:, None, None]).expand_as(prior)
    maps = 1 + 0.5 * noise(1, 1, 3)
    operator = SenseOperator(maps / maps.norm(dim=2, keepdim=True), noise(1).real > 0.4)
    operator.mask[:, 15:20, 8:13] = True
    centred, mean = subtract_mean(operator.normal(tissue[1] + 0.03 * noise(1, 1)), operator)
    guide = guide_slices(prior, valid, torch.tensor([1]), config) if config.n_guides else None
    guide = guide and guide._replace(slices=guide.slices.to(dtype))
    return centred, mean, operator, torch.tensor([0.04], dtype=dtype.to_real()), guide


@pytest.mark.parametrize("path", [GUIDED, UNGUIDED], ids=lambda path: path.stem)
@torch.no_grad()
def test_the_shipped_weights_give_the_equations_image_with_either_kernels(path):
    network = load_weights(path).network
    exact, single = (follow_up(network.config, dtype) for dtype in (torch.cdouble, torch.cfloat))
    expected = by_the_equations(network, *exact)
    np.testing.assert_allclose(network.double()(*exact)[0, 0], expected, atol=1e-6)
    np.testing.assert_allclose(fuse(network.float(), "float32")(*single)[0, 0], expected, atol=1e-4)
