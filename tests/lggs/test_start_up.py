"""What commands import, and what a gadget checks without its network. Nothing here is timed."""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import lggs
from lggs_core.errors import LggsError
from lggs_core.network import model
from lggs_core.network.weights import FORMAT_VERSION, GUIDED, shipped_weights
from pipelines.api import reconstruct
from pipelines.loading.loader import SHIPPED, load_pipeline
from pipelines.online.service import warm_up

STORE = Path(__file__).parents[1] / "prior_store" / "store_v1"
RUN_ALL = """
import json, sys
from lggs.commands import app
for arguments in json.loads(sys.argv[1]):
    app(arguments, standalone_mode=False)
sys.exit(", ".join({"torch", "scipy", "h5py", "ismrmrd", "matplotlib"} & sys.modules.keys()) or None)
"""
WARM_SCAN = """
import sys, lggs, torch
from pipelines.online.service import warm_up
reconstruct, pipeline = lggs.reconstruct, lggs.load_pipeline()
warm_up(pipeline, torch.device("cpu"))
before = set(sys.modules)
assert reconstruct(sys.argv[1], store=sys.argv[2], pipeline=pipeline).report.guided
late = [name for name in sys.modules.keys() - before if name.startswith(("gadgets", "lggs", "scipy"))]
sys.exit(", ".join(late) or None)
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


def test_the_front_door_imports_a_name_only_when_it_is_used():
    code = (
        "import lggs, sys; print(lggs.__version__, lggs.LggsError, {'numpy', 'torch'} & sys.modules.keys())"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed == f"{version('lggs')} {LggsError} set()\n"
    assert (lggs.reconstruct, lggs.load_pipeline) == (reconstruct, load_pipeline)
    assert all(getattr(lggs, name).__name__ == name for name in lggs.__all__)
    assert not hasattr(lggs, "recon")


@pytest.mark.slow
def test_no_scan_waits_for_a_library_after_warming_up(follow_up, store_with_prior):
    subprocess.run([sys.executable, "-c", WARM_SCAN, follow_up.path, store_with_prior], check=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda about, tensors: about.update(format=FORMAT_VERSION + 1), "need a newer lggs"),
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


@pytest.mark.slow
def test_no_scan_builds_a_network_after_warming_up(follow_up, store_with_prior, monkeypatch):
    shipped_weights.cache_clear()
    warm_up(load_pipeline("lggs"), torch.device("cpu"))
    monkeypatch.delattr(model.Network, "__init__")
    # A client's own settings make a new pipeline.
    assert reconstruct(follow_up.path, store=store_with_prior, settings={"maps.n_sets": 1}).report.guided
