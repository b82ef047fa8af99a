import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from lggs_core.network.weights import load_weights

pytestmark = pytest.mark.slow

RECIPE = """
network: {n_layers: 2, n_filters: 4, n_guides: 0}
training: [{files: person0*}]
minutes: 1
batch_size: 1
reuse: 8
gradient_checkpointing: true
"""
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def test_two_processes_share_one_run_through_an_interruption(data, tmp_path):
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    script = [Path(__file__).with_name("one_rank.py"), tmp_path / "recipe.yaml", data, tmp_path]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *LOOPBACK]
    subprocess.run(
        [*torchrun, *script], env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True, timeout=300
    )

    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert len(first["inputs"]) == len(second["inputs"]) == 8
    assert not set(first["inputs"]) & set(second["inputs"])
    assert [int(line.split()[1]) for line in first["lines"]] == [*range(1, 9)]
    assert not second["lines"]
    assert not (tmp_path / "run1").exists()
    written = load_weights(tmp_path / "run0" / "weights.safetensors").network.state_dict()
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), written, rtol=0, atol=0)
