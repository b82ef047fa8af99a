"""The networks to compare. All train by the product's loop, on the same scans in the same order."""

import re
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import load_file

from benchmarks.paper.baselines import VariationalNetwork
from lggs_core.network.config import NetworkConfig
from lggs_core.network.model import Network
from lggs_core.network.weights import load_weights
from lggs_core.training.loop import initial_network, train
from lggs_core.training.recipe import Recipe, Source

BATCH_SIZE = 4

_COMPACT = NetworkConfig(n_layers=12, n_filters=32, n_score_channels=16, n_group_channels=16)
_CASCADES = NetworkConfig(n_layers=6, n_filters=4, guide="magnitude")
"""L-TGVN then has 27 times the parameters of LGGS; in the paper it has 40 times."""

BASELINES = {"VarNet": replace(_CASCADES, n_guides=0), "L-TGVN": _CASCADES}
FORMS = {
    "LGGS": _COMPACT,
    "LPDSNet": replace(_COMPACT, n_guides=0),
    **BASELINES,
    "complex guide, plain": replace(_COMPACT, similarity="plain"),
    "magnitude guide, phase-invariant": replace(_COMPACT, guide="magnitude"),
    "magnitude guide, plain": replace(_COMPACT, guide="magnitude", similarity="plain"),
    "1 guide slice": replace(_COMPACT, n_guides=1),
    "5 guide slices": replace(_COMPACT, n_guides=5),
}


def slug(name: str) -> str:
    return re.sub(r"[^\w.]+", "-", name).lower()


def trained(
    name: str, sources: list[Source], brains: Path, n_examples: int, runs: Path, device: torch.device
) -> Network:
    """Adam serves all, since SOAP is written for the filters of LGGS alone."""
    recipe = Recipe(
        network=FORMS[name],
        training=sources,
        steps=max(1, n_examples // BATCH_SIZE),
        batch_size=BATCH_SIZE,
        optimiser="adam",
    )
    is_baseline = name in BASELINES
    make = (lambda recipe: VariationalNetwork(recipe.network)) if is_baseline else initial_network
    weights = train(recipe, brains, runs / slug(name), device, lambda line: print(f"{name}: {line}"), make)
    if not is_baseline:
        return load_weights(weights).network_on(device)
    network = make(recipe)
    network.load_state_dict(load_file(weights))
    return network.to(device)
