"""What commands import, and what a gadget checks without its network. Nothing here is timed."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from lggs_core.errors import LggsError
from lggs_core.network import model
from lggs_core.network.weights import GUIDED, shipped_weights
from pipelines.api import reconstruct
from pipelines.loading.loader import SHIPPED, load_pipeline
from pipelines.online.warm_up import warm_up

STORE = Path(__file__).parents[1] / "prior_store" / "store_v1"
RUN_ALL = """
import json, sys
from lggs.commands import app
for arguments in json.loads(sys.argv[1]):
    app(arguments, standalone_mode=False)
sys.exit(", ".join({"torch", "scipy", "h5py", "ismrmrd", "matplotlib"} & sys.modules.keys()) or None)
"""


def test_quick_commands_import_nothing_heavy():
    commands = [
        ["--help"],
        ["gadgets"],
        ["prior", "list", "--store", str(STORE)],
        *(["check", str(path)] for path in SHIPPED.values()),
        ["check", "lggs", "--set", "maps.n_sets=2", "--set", "network.reliance_series=true"],
    ]
    done = subprocess.run(
        [sys.executable, "-c", RUN_ALL, json.dumps(commands)], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("The pipeline is valid") == len(SHIPPED) + 1
    assert "subject hash" in done.stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda about, tensors: about.update(format=3), "need a newer lggs"),
        (lambda about, tensors: about.update(n_steps=0), "untrained"),
        (lambda about, tensors: about.pop("n_steps"), "damaged"),
        (lambda about, tensors: tensors.update(log_step=tensors["log_step"] * np.nan), "not finite"),
        (lambda about, tensors: about["config"].update(n_filters=5), "damaged"),
        (lambda about, tensors: tensors.pop("w_beta"), "damaged"),
        (lambda about, tensors: None, "holds a guided network"),
    ],
)
def test_faulty_weights_are_refused_at_load(tmp_path, change, message):
    with safe_open(GUIDED, "numpy") as file:
        about, tensors = json.loads(file.metadata()["lggs"]), load_file(GUIDED)
    change(about, tensors)
    save_file(tensors, tmp_path / "mine.safetensors", {"lggs": json.dumps(about)})
    with pytest.raises(LggsError, match=f"^--set network.unguided_weights: .*{message}"):
        load_pipeline("lggs", {"network.unguided_weights": tmp_path / "mine.safetensors"})


def test_no_scan_builds_a_network_after_warming_up(follow_up, store_with_prior, monkeypatch):
    shipped_weights.cache_clear()
    warm_up(load_pipeline("lggs"), torch.device("cpu"))
    monkeypatch.delattr(model.Network, "__init__")
    # A client's own settings make a new pipeline.
    assert reconstruct(follow_up.path, store=store_with_prior, settings={"maps.n_sets": 1}).report.guided
