from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from lggs_core.errors import LggsError
from lggs_core.network.config import PRESETS, NetworkConfig
from lggs_core.network.filters import analyse, initial_filters, polyphase, real_matrix, synthesise
from lggs_core.network.guide import Guide, guide_slices
from lggs_core.network.model import Network
from lggs_core.network.weights import GUIDED, load_weights, save_weights
from lggs_core.sense import SenseOperator
from tests.lggs_core.network.small import EXTRAS, SMALL, STEERED, kernels_in, problem, shaken


@pytest.mark.parametrize(
    "changes", [{}, EXTRAS | {"widely_linear": True, "attention_every": 2}, STEERED], ids=str
)
@pytest.mark.slow
def test_gradients_of_inputs_and_parameters(changes):
    config = replace(SMALL, **changes)
    network, (centred, mean, operator, noise_std, guide) = shaken(config), problem(config, (5, 6))
    learned = {name: p for name, p in network.named_parameters() if p.requires_grad}

    def output(centred, slices, *parameters):
        inputs = centred, mean, operator, noise_std, Guide(slices, guide.valid)
        return torch.func.functional_call(network, dict(zip(learned, parameters, strict=True)), inputs)

    inputs = centred.requires_grad_(), guide.slices.requires_grad_(), *learned.values()
    assert torch.autograd.gradcheck(output, inputs, fast_mode=True)
    output(*inputs).abs().sum().backward()
    assert all(p.grad.any() for p in learned.values())


@pytest.mark.parametrize(("similarity", "is_blind"), [("phase-invariant", True), ("plain", False)])
def test_a_global_phase_on_the_guide(similarity, is_blind):
    config = replace(SMALL, similarity=similarity)
    network, (*inputs, guide) = shaken(config), problem(config)
    turned = Guide(guide.slices * np.exp(1.9j), guide.valid)
    assert torch.allclose(network(*inputs, guide), network(*inputs, turned), atol=1e-10) == is_blind


def test_the_shipped_weights_ignore_the_priors_phase_and_what_lies_beyond_its_reach():
    network = load_weights(GUIDED).network
    *inputs, _ = problem(network.config, (24, 21), torch.cfloat)
    prior, valid = (
        1 + 0.2 * torch.randn(3, 24, 21, dtype=torch.cfloat),
        (torch.arange(21) < 15).expand(3, 24, 21),
    )
    plain, turned, scrambled, other = (
        network(*inputs, guide_slices(each, valid, torch.tensor([1]), network.config))
        for each in (prior, prior * np.exp(1.9j), torch.where(valid, prior, 9), prior.flip(1))
    )
    torch.testing.assert_close(turned, plain, atol=1e-3, rtol=0)
    torch.testing.assert_close(scrambled, plain)
    assert not torch.allclose(other, plain, atol=1e-3)


def test_guide_slices_are_centred_and_end_with_the_volume():
    prior, valid = (
        torch.arange(1.0, 5)[:, None, None] * torch.ones(4, 2, 2) * 1j,
        torch.ones(4, 2, 2, dtype=bool),
    )
    for kind in ("complex", "magnitude"):
        guide = guide_slices(prior, valid, torch.tensor([0, 2]), NetworkConfig(guide=kind))
        np.testing.assert_allclose(guide.slices[..., 0, 0], [[0, -0.5, 0.5], [-1, 0, 1]], atol=1e-6)
        assert guide.valid[..., 0, 0].tolist() == [[False, True, True], [True, True, True]]


def test_the_paper_preset_has_the_papers_size():
    parameters = sum(p.numel() for p in Network(PRESETS["paper"]).parameters() if p.requires_grad)
    assert 1.03e6 < parameters < 1.09e6


@given(st.integers(1, 14), st.integers(1, 14), st.sampled_from([1, 3, 5, 7]), st.sampled_from([2, 4]))
def test_synthesis_is_the_adjoint_of_analysis(rows, columns, size, n_parts):
    filters = polyphase(real_matrix(torch.randn(n_parts, 3, 1, size**2, dtype=torch.double)))
    image = torch.randn(2, rows, columns, dtype=torch.cdouble)
    code = torch.randn_like(analyse(image, filters))
    back = synthesise(code, filters, (rows, columns))
    torch.testing.assert_close((analyse(image, filters) * code).sum(), (image.conj() * back).real.sum())


@given(st.integers(1, 11), st.integers(1, 11))
def test_any_matrix_size(rows, columns):
    inputs = problem(SMALL, (rows, columns), torch.cfloat)
    image = Network(SMALL)(*inputs)
    assert image.shape == inputs[0].shape
    assert image.isfinite().all()


def test_filters_start_without_a_mean():
    assert initial_filters(8, 7).sum(-1).abs().max() < 1e-6


@pytest.mark.parametrize(
    "changes",
    [{"guide_window": 2}, {"n_layers": 1}, {"n_guides": -1}, {"attention_every": 2, "steering_channels": 8}],
)
def test_impossible_sizes_are_refused(changes):
    with pytest.raises(ValueError, match=next(iter(changes))):
        NetworkConfig(**changes)


def test_weights_carry_their_configuration(tmp_path):
    network, inputs = Network(replace(SMALL, **EXTRAS)), problem(SMALL, dtype=torch.cfloat)
    save_weights(network, 5, tmp_path / "mine.safetensors")
    weights = load_weights(tmp_path / "mine.safetensors")
    assert weights.name.startswith("mine-")
    torch.testing.assert_close(weights.network(*inputs), network(*inputs))


@pytest.mark.parametrize("name", ["guided", "unguided"])
@pytest.mark.parametrize("fused", [None, torch.float32])
def test_weights_of_format_1_give_the_image_that_they_gave_then(name, fused):
    """Version 0.2.0 wrote these files."""
    folder = Path(__file__).parent / "weights_v1"
    network, then = (
        load_weights(folder / f"{name}.safetensors").network,
        load_file(folder / "scan.safetensors"),
    )
    network.kernels, operator = kernels_in(fused), SenseOperator(then["maps"], then["mask"])
    guide = Guide(then["guide"], then["valid"]) if name == "guided" else None
    image = network(then["centred"], then["centred"][..., :1, :1], operator, then["noise_std"], guide)
    torch.testing.assert_close(image, then[name], atol=1e-3, rtol=0)


def test_a_newer_format_is_refused_as_such(tmp_path, monkeypatch):
    save_weights(Network(SMALL), 1, tmp_path / "w.safetensors")
    monkeypatch.setattr("lggs_core.network.weights.FORMAT_VERSION", 2)
    with pytest.raises(LggsError, match="format 3 need a newer lggs"):
        load_weights(tmp_path / "w.safetensors")


def test_missing_random_and_damaged_weights_are_refused(tmp_path):
    path = tmp_path / "w.safetensors"
    with pytest.raises(LggsError, match="cannot read"):
        load_weights(path)
    save_weights(Network(SMALL), 0, path)
    with pytest.raises(LggsError, match="untrained"):
        load_weights(path)
    path.write_bytes(GUIDED.read_bytes()[:-100])
    with pytest.raises(LggsError, match="damaged"):
        load_weights(path)
