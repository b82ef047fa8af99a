"""Every fast form of the network against its definition."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from benchmarks.network import examples
from lggs_core.network.config import NetworkConfig
from lggs_core.network.forms import compile_parts, fuse
from lggs_core.network.guide import Guide, guide_slices
from lggs_core.network.kernels import Kernels
from lggs_core.network.weights import GUIDED, UNGUIDED, load_weights
from lggs_core.sampling import acs_mask, regular_mask
from lggs_core.sense import SenseOperator, subtract_mean
from lggs_core.simulation.coils import coil_sensitivities
from lggs_core.simulation.head import Head, axial_grid
from lggs_core.training.objective import Objective
from tests.lggs_core.network.small import EXTRAS, SMALL, STEERED, kernels_in, problem, shaken

CONFIGS = st.builds(
    NetworkConfig,
    n_layers=st.integers(2, 4),
    n_filters=st.integers(2, 5),
    filter_size=st.sampled_from([1, 3, 7]),
    n_score_channels=st.integers(1, 3),
    n_group_channels=st.integers(1, 3),
    n_guides=st.integers(0, 3),
    guide_window=st.sampled_from([1, 3, 7]),
    similarity=st.sampled_from(["phase-invariant", "plain"]),
    attention_every=st.integers(1, 2),
    self_floor=st.booleans(),
    preconditioned=st.booleans(),
    widely_linear=st.booleans(),
    channel_groups=st.booleans(),
    steering_channels=st.sampled_from([0, 3]),
    steering_every=st.sampled_from([2, 4]),
    guide_fit=st.booleans(),
)


def outcomes(network, centred, mean, operator, noise_std, guide):
    """The image, Γ summed over the guides, and the gradients of the inputs and of all parameters."""
    inputs = [centred.requires_grad_(), *([guide.slices.requires_grad_()] if guide else [])]
    learned, seen = [p for p in network.parameters() if p.requires_grad], []
    image = network(centred, mean, operator, noise_std, guide, seen.append)
    loss = (image - centred.detach().flip(-1)).abs().square().sum()
    return [image, *(each[:, 1:].sum(1) for each in seen), *torch.autograd.grad(loss, inputs + learned)]


def assert_near(results, expected, tolerance):
    for result, each in zip(results, expected, strict=True):
        assert (result - each).norm() <= tolerance * (each.norm() + 0.01)


@given(CONFIGS, st.integers(1, 13), st.integers(1, 13), st.integers(1, 2), st.integers(1, 2))
@example(replace(SMALL, **EXTRAS), 75, 83, 2, 1)  # more than one chunk of pixels
def test_the_fused_form_has_the_definitions_values_and_gradients(config, rows, columns, n_planes, n_sets):
    torch.manual_seed(0)
    network = shaken(config).float()
    maps = torch.randn(n_planes, n_sets, 2, rows, columns, dtype=torch.cfloat) / 2
    mask = torch.rand(n_planes, rows, 1) < 0.5
    mask[:, 0] = True
    slices = torch.randn(n_planes, config.n_guides, rows, columns, dtype=torch.cfloat)
    guide = Guide(slices, torch.rand(slices.shape) > 0.01) if config.n_guides else None
    centred, mean = torch.randn_like(maps[:, :, 0]), torch.randn_like(maps[:, :, 0, :1, :1])
    inputs = centred, mean, SenseOperator(maps, mask), torch.rand(n_planes), guide
    expected = outcomes(network, *inputs)
    assert fuse(network, "float32").kernels(config, (rows, columns)).dtype == torch.float32
    assert_near(outcomes(network, *inputs), expected, 2e-3)


@pytest.mark.parametrize("n_guides", [0, 2])
@pytest.mark.slow
def test_bfloat16_gradients_point_the_same_way(n_guides):
    config = replace(SMALL, n_guides=n_guides, **EXTRAS)
    network, inputs = shaken(config).float(), problem(config, (41, 38), torch.cfloat)
    expected = outcomes(network, *inputs)
    network.kernels = kernels_in(torch.bfloat16)
    assert_near(outcomes(network, *inputs), expected, 0.1)


def follow_up(config):
    """A simulated head with a new lesion, and the network's arguments for it at 6×."""
    grid = axial_grid(3, pixel_mm=2)
    truth, prior = Head(lesion_mm=8).sample(grid).data[1:2, None], Head().sample(grid).data
    shape = truth.shape[2:]
    coils = coil_sensitivities(np.random.default_rng(0), 8, shape, np.zeros(1))[:, None]
    maps = coils / coils.norm(dim=2, keepdim=True)
    operator = SenseOperator(maps, (regular_mask(shape, 6, False) | acs_mask(shape, 12, False))[None])
    noise = 0.02 * torch.randn_like(maps[:, 0])
    centred, mean = subtract_mean(operator.adjoint(operator.forward(truth) + noise), operator)
    guide = guide_slices(prior, prior > -1, torch.tensor([1]), config) if config.n_guides else None
    return truth, (centred, mean, operator, torch.tensor([0.02]), guide)


@pytest.mark.parametrize("path", [GUIDED, UNGUIDED], ids=lambda path: path.stem)
@pytest.mark.slow
def test_bfloat16_moves_neither_the_shipped_networks_error_nor_their_gradient(path):
    """A network that rounding sends elsewhere is chaotic, and fine-tuning it would follow noise."""
    network = load_weights(path).network
    truth, inputs = follow_up(network.config)
    images, errors, gradients = [], [], []
    for network.kernels in (Kernels, kernels_in(torch.bfloat16)):
        images.append(network(*inputs) + inputs[1])
        errors.append(100 * (images[-1] - truth).norm() / truth.norm())
        gradients.append(torch.autograd.grad(errors[-1], network.log_threshold)[0].flatten())
    assert 0 < abs(errors[0] - errors[1]) < 0.05
    assert (images[0] - images[1]).abs().max() < 0.03
    assert torch.cosine_similarity(*gradients, 0) > 0.9


@pytest.mark.parametrize("fused", [None, torch.float32])
@pytest.mark.slow
def test_checkpoints_change_no_gradient_and_keep_far_less(fused):
    config = replace(
        SMALL,
        n_layers=6,
        n_filters=16,
        attention_every=2,
        steering_channels=2,
        steering_every=4,
        guide_fit=True,
        **EXTRAS,
    )
    network, inputs = shaken(config).float(), problem(config, (40, 40), torch.cfloat)
    network.kernels, results, kept = kernels_in(fused), [], []

    def keep(tensor):
        kept[-1] += tensor.nbytes
        return tensor

    for network.checkpoints in (False, True):
        kept.append(0)
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            results.append(outcomes(network, *inputs))
    assert_near(*results, 1e-5)
    assert kept[1] < kept[0] / 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_nan_in_the_guide_is_not_hidden(dtype):
    network, inputs = shaken(SMALL).float(), problem(SMALL, dtype=torch.cfloat)
    network.kernels, inputs[-1].slices[0, 0, 4, 4] = kernels_in(dtype), torch.nan
    assert network(*inputs).isnan().any()


def test_a_window_within_the_image_keeps_the_definition():
    assert fuse(shaken(replace(SMALL, self_window=3))).kernels is Kernels


@pytest.mark.slow
def test_the_compiled_kernels_are_whole_graphs_that_serve_every_layer_and_pass(monkeypatch):
    graphs = []

    def backend(graph, inputs):  # needs no C++ compiler
        graphs.append(graph)
        return graph

    config = replace(SMALL, **EXTRAS, **STEERED)
    network, inputs = shaken(config), problem(config)
    expected = outcomes(network, *inputs)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend, fullgraph=True))
    compile_parts(network)
    for _ in range(2):
        assert_near(outcomes(network, *inputs), expected, 1e-12)
    assert len(graphs) == 3  # Γ, pooling and clipping


@pytest.mark.slow
def test_a_second_process_compiles_nothing_and_needs_no_compiler():
    program = (
        "import torch; from lggs_core.network import forms, weights;"
        "forms.warm_up(weights.load_weights(weights.GUIDED).network_on(torch.device('cpu')))"
    )
    exec(program)
    environment = os.environ | {"NUMBA_DEBUG_CACHE": "1", "PATH": ""}
    log = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert "data loaded" in log
    assert "data saved" not in log


@pytest.mark.parametrize("mask_shape", [(29, 1), (29, 12)])
def test_the_definition_makes_no_tensor_on_another_device(mask_shape):
    """The meta device stands in for a GPU: mixing it with the CPU is an error too."""
    network = shaken(replace(SMALL, **EXTRAS, **STEERED, guide_fit=True)).float().to("meta")
    batch = examples(2, (29, 12), torch.ones(mask_shape) > 0, SMALL.n_guides, torch.device("meta"))
    Objective(network, 8)(*batch).backward()
    assert network.analysis.grad.is_meta
