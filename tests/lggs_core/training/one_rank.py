"""One of the processes of test_torchrun.py. Each has its own folder, as if they shared no disk."""

import json
import os
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import torch

from lggs_core.training import loop
from lggs_core.training.recipe import read_recipe

recipe, data, scratch = map(Path, sys.argv[1:])
rank = int(os.environ["RANK"])
# Left to its own clock, the first process would stop after eight steps, and the second after one.
loop.time = SimpleNamespace(perf_counter=count(0, (7.5, 60)[rank]).__next__)
networks, inputs, lines = [], [], []


def watched_network(recipe):
    def watch(network, arguments):
        if len(networks) == 1 and len(inputs) == 3:
            raise KeyboardInterrupt
        inputs.append(float(arguments[0].abs().sum()))

    networks.append(loop.initial_network(recipe))
    networks[-1].register_forward_pre_hook(watch)
    return networks[-1]


for _ in ("interrupted", "resumed"):
    with suppress(KeyboardInterrupt):
        output = scratch / f"run{rank}"
        loop.train(read_recipe(recipe), data, output, torch.device("cpu"), lines.append, watched_network)
torch.save(networks[-1].state_dict(), scratch / f"{rank}.pt")
(scratch / f"{rank}.json").write_text(json.dumps({"inputs": inputs, "lines": lines}))
