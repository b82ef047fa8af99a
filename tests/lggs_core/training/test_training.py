import json
from copy import deepcopy
from dataclasses import asdict

import numpy as np
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lggs_core.errors import LggsError
from lggs_core.network.config import PRESETS, NetworkConfig
from lggs_core.network.weights import SHIPPED, load_weights
from lggs_core.sense import SenseOperator
from lggs_core.training.brains import Brain
from lggs_core.training.examples import ExampleStream
from lggs_core.training.lesions import changing_lesions
from lggs_core.training.loop import initial_network, train
from lggs_core.training.optimisers import Optimisers
from lggs_core.training.recipe import read_recipe
from lggs_core.training.soap import Soap

CPU = torch.device("cpu")
TINY = {"n_layers": 3, "n_filters": 6, "n_score_channels": 2, "n_group_channels": 2, "guide_window": 1}


def recipe(folder, **changes):
    fields = {"network": TINY, "training": [{"files": "*.nii.gz"}], "steps": 20, "batch_size": 2, "reuse": 5}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(fields | changes))
    return read_recipe(folder / "recipe.yaml")


@pytest.mark.slow
def test_training_lowers_the_error_on_another_person(data, tmp_path, monkeypatch):
    monkeypatch.setattr("lggs_core.training.loop.N_CHECKPOINTS", 8)  # validation is most of the work
    weights = train(
        recipe(tmp_path, steps=48, learning_rate=0.01, validation=[{"files": "person1*"}]),
        data,
        tmp_path,
        CPU,
    )
    first, *_, last = map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines())
    assert last["head_error"] < 0.95 * first["head_error"]
    assert load_weights(weights).n_steps == 48

    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("training/loss")] == [*range(1, 49)]
    assert board.Scalars("validation/head_error")[-1].value == pytest.approx(last["head_error"])
    assert board.Images("validation/examples")[-1].step == 48


@pytest.mark.slow
def test_a_run_is_seeded_and_resumes(data, tmp_path):
    short = recipe(tmp_path, steps=3)
    once, again = (load_weights(train(short, data, tmp_path / name, CPU)).name for name in "ab")
    assert once == again

    def interrupt(line):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(short, data, tmp_path / "c", CPU, interrupt)
    lines = []
    train(short, data, tmp_path / "c", CPU, lines.append)
    assert [line.split()[1] for line in lines] == ["2", "3"]
    with pytest.raises(LggsError, match=r"another recipe \(steps\)"):
        train(recipe(tmp_path, steps=4), data, tmp_path / "c", CPU)
    (tmp_path / "c" / "checkpoint.pt").write_bytes(b"PK")
    with pytest.raises(LggsError, match="damaged"):
        train(short, data, tmp_path / "c", CPU)
    (tmp_path / "c" / "checkpoint.pt").unlink()
    with pytest.raises(LggsError, match="holds weights"):
        train(short, data, tmp_path / "c", CPU)


def test_a_checkpoint_with_the_names_of_format_2_resumes(data, tmp_path):
    short = recipe(tmp_path, steps=1, network=TINY | {"preconditioned": True, "steering_channels": 2})
    expected = load_weights(train(short, data, tmp_path, CPU)).name
    checkpoint = torch.load(tmp_path / "checkpoint.pt")
    for now, then in {"preconditioning": "boost", "conditioning": "cues", "score_biases": "trusts"}.items():
        assert any(now in name for name in checkpoint["network"])
        checkpoint["network"] = {name.replace(now, then): p for name, p in checkpoint["network"].items()}
    torch.save(checkpoint, tmp_path / "checkpoint.pt")
    (tmp_path / "weights.safetensors").unlink()
    assert load_weights(train(short, data, tmp_path, CPU)).name == expected


def test_a_run_that_diverges_says_so_and_writes_no_weights(data, tmp_path):
    with pytest.raises(LggsError, match="diverged"):
        train(recipe(tmp_path, learning_rate=1e4, steps=200, reuse=10), data, tmp_path, CPU)
    assert not (tmp_path / "weights.safetensors").exists()


def test_a_step_that_outgrows_the_gpu_names_the_remedies(data, tmp_path, monkeypatch):
    def outgrow(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("lggs_core.training.loop.made_fast", lambda objective, sample: outgrow)
    with pytest.raises(LggsError, match=r"gradient_checkpointing.*batch_size"):
        train(recipe(tmp_path), data, tmp_path, CPU)


@pytest.mark.parametrize("name", ["guided", "unguided"])
def test_the_shipped_weights_are_fine_tuned_by_name(tmp_path, name):
    (tmp_path / "tune.yaml").write_text(
        f"start_from: {name}\ntraining: [{{files: '*'}}]\ngradient_checkpointing: true"
    )
    network = initial_network(read_recipe(tmp_path / "tune.yaml"))
    torch.testing.assert_close(
        network.state_dict(), load_weights(SHIPPED / f"{name}.safetensors").network.state_dict()
    )
    assert network.checkpoints


@pytest.mark.parametrize(("start", "other"), [("guided", "unguided"), ("unguided", "guided")])
def test_either_shipped_network_can_start_the_other(tmp_path, start, other):
    config = load_weights(SHIPPED / f"{other}.safetensors").config
    network = initial_network(recipe(tmp_path, network=asdict(config), start_from=start))
    trained = load_weights(SHIPPED / f"{start}.safetensors").network
    for name in ("analysis", "w_alpha", "steering.gains.0.filters"):
        assert torch.equal(network.get_parameter(name), trained.get_parameter(name))


def test_only_the_layers_of_a_start_must_have_the_networks_sizes(tmp_path):
    layers = {"n_layers": 20, "n_filters": 32, "widely_linear": True, "n_guides": 5, "steering_channels": 32}
    network = initial_network(recipe(tmp_path, network=layers, start_from="guided"))
    assert torch.equal(network.analysis, load_weights(SHIPPED / "guided.safetensors").network.analysis)
    with pytest.raises(LggsError, match="sizes of its layers"):
        initial_network(recipe(tmp_path, network=layers | {"n_filters": 16}, start_from="guided"))


@pytest.mark.parametrize("optimiser", ["soap", "adam"])
def test_the_steering_learns_at_its_own_rate(tmp_path, optimiser):
    def first_steps(steering_rate):
        torch.manual_seed(0)
        chosen = recipe(
            tmp_path,
            network=TINY | {"steering_channels": 2},
            optimiser=optimiser,
            steering_rate=steering_rate,
        )
        network = initial_network(chosen)
        before = deepcopy(network.state_dict())
        for parameter in network.parameters():
            parameter.grad = torch.randn_like(parameter)
        Optimisers(network, chosen).step(0.1)
        return {name: p - before[name] for name, p in network.named_parameters() if p.requires_grad}

    plain, fast = first_steps(1), first_steps(4)
    for name, step in plain.items():
        assert step.any()
        torch.testing.assert_close(fast[name], step * (4 if name.startswith("steering") else 1))


def test_the_papers_recipe_steps_like_pytorchs_adam_and_cosine():
    paper = read_recipe(SHIPPED / "paper.yaml")
    assert (paper.network, paper.steps) == (NetworkConfig(), 300_000)
    ours, theirs = (torch.nn.Conv2d(2, 2, 3) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    optimisers, adam = Optimisers(ours, paper), torch.optim.Adam(theirs.parameters(), 4e-4)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(adam, 30, 2e-6)
    for step in range(30):
        images = torch.randn(2, 5, 5) * step / 10
        for layer in (ours, theirs):
            layer.zero_grad()
            layer(images).square().sum().backward()
        optimisers.step(step / 30)
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1)
        adam.step()
        cosine.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=1e-6)


@pytest.mark.slow
def test_validation_files_are_never_trained_on(data, tmp_path):
    with pytest.raises(LggsError, match="no file"):
        train(recipe(tmp_path, validation=[{"files": "person*"}]), data, tmp_path, CPU)


def test_an_examples_input_is_its_target_encoded_plus_noise(data):
    stream = ExampleStream([(Brain.read(data / "person0.nii.gz"), False, 1)], NetworkConfig(), 12, [1])
    examples = next(iter(stream))
    residual = SenseOperator(examples.maps, examples.mask).normal(examples.target) - examples.centred
    assert (residual.abs().square().mean((1, 2, 3)).sqrt() < examples.noise_std + 0.02).all()


def test_lesions_appear_and_vanish_only_where_marked():
    flat = torch.ones(200, 200)
    now, prior, changed = changing_lesions(np.random.default_rng(0), flat, 3)
    assert ((now != 1) & (prior[1] == 1) & changed).any()
    assert ((now == 1) & (prior[1] != 1) & changed).any()
    assert (now - prior[1])[~changed].abs().max() <= 0.06


def test_soap_fits_correlated_inputs_sooner_than_adam():
    mixing = torch.logspace(0, -1.3, 9)[:, None] * torch.linalg.qr(torch.randn(9, 9)).Q

    def distance_left(make):
        weights = torch.randn(2, 8, 1, 9, generator=torch.manual_seed(1), requires_grad=True)
        optimiser = make([weights], lr=0.03)
        for _ in range(200):
            weights.grad = None
            (weights @ (torch.randn(16, 9) @ mixing).T).square().sum().backward()
            optimiser.step()
        return weights.detach().norm()

    assert distance_left(Soap) < 0.5 * distance_left(torch.optim.Adam)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stepz": 3}, "stepz"),
        ({"network": {"n_layer": 3}}, "network.n_layer"),
        ({"network": {"guide_window": 4}}, "must be odd"),
        ({"network": "papr"}, "the presets are"),
        ({"learning_rate": float("nan")}, "learning_rate"),
    ],
)
def test_a_faulty_recipe_names_its_field(tmp_path, changes, message):
    with pytest.raises(LggsError, match=message):
        recipe(tmp_path, **changes)


def test_a_repeated_key_is_refused(tmp_path):
    (tmp_path / "recipe.yaml").write_text("network: paper\ntraining: [{files: a}]\ntraining: [{files: b}]")
    with pytest.raises(LggsError, match="training is given twice"):
        read_recipe(tmp_path / "recipe.yaml")


def test_a_preset_can_stand_for_the_network(tmp_path):
    assert recipe(tmp_path, network="paper").network == PRESETS["paper"]


@pytest.mark.parametrize("name", ["guided", "unguided"])
def test_the_shipped_recipes_describe_the_shipped_weights(name):
    shipped = load_weights(SHIPPED / f"{name}.safetensors").network.config
    assert read_recipe(SHIPPED / f"{name}.yaml").network == shipped
