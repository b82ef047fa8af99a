import json

import numpy as np
import pytest
import torch
import yaml

from lggs_core.errors import LggsError
from lggs_core.network.config import PRESETS, NetworkConfig
from lggs_core.network.weights import SHIPPED, load_weights
from lggs_core.nifti import make_nifti
from lggs_core.sense import SenseOperator
from lggs_core.simulation.head import Head, axial_grid
from lggs_core.training.brains import Brain
from lggs_core.training.examples import ExampleStream
from lggs_core.training.lesions import changing_lesions
from lggs_core.training.loop import train
from lggs_core.training.recipe import read_recipe
from lggs_core.training.soap import Soap

CPU = torch.device("cpu")
TINY = {"n_layers": 3, "n_filters": 6, "n_score_channels": 2, "n_group_channels": 2, "guide_window": 1}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("brains")
    for person in range(2):
        head = Head(seed=person).sample(axial_grid(5, pixel_mm=1.3))
        make_nifti(head.data.numpy(), head.grid).to_filename(folder / f"person{person}.nii.gz")
    return folder


def recipe(folder, **changes):
    fields = {"network": TINY, "training": [{"files": "*.nii.gz"}], "steps": 20, "batch_size": 2, "reuse": 5}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(fields | changes))
    return read_recipe(folder / "recipe.yaml")


def test_training_lowers_the_error_on_another_person(data, tmp_path):
    weights = train(
        recipe(tmp_path, learning_rate=0.01, validation=[{"files": "person1*"}]), data, tmp_path, CPU
    )
    first, *_, last = map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines())
    assert last["head_error"] < 0.95 * first["head_error"]
    assert load_weights(weights).n_steps == 20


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
    with pytest.raises(LggsError, match="another recipe"):
        train(recipe(tmp_path, steps=4), data, tmp_path / "c", CPU)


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
    now, prior, changed = changing_lesions(np.random.default_rng(0), flat, flat.expand(3, -1, -1))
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


def test_a_preset_can_stand_for_the_network(tmp_path):
    assert recipe(tmp_path, network="paper").network == PRESETS["paper"]


@pytest.mark.parametrize("name", ["guided", "unguided"])
def test_the_shipped_recipes_describe_the_shipped_weights(name):
    shipped = load_weights(SHIPPED / f"{name}.safetensors").network.config
    assert read_recipe(SHIPPED / f"{name}.yaml").network == shipped
