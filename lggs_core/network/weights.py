"""Weights on disk: one safetensors file that carries its own configuration. Reading one needs no PyTorch."""

from __future__ import annotations

import hashlib
import json
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from lggs_core.errors import LggsError
from lggs_core.network.config import NetworkConfig, Precision

if TYPE_CHECKING:
    import torch

    from lggs_core.network.model import Network

FORMAT_VERSION = 3
RENAMED_IN_FORMAT_3 = {"boost": "preconditioning", "cues": "conditioning", "trusts": "score_biases"}
SHIPPED = Path(__file__).parent.parent / "weights"
GUIDED, UNGUIDED = SHIPPED / "guided.safetensors", SHIPPED / "unguided.safetensors"

_DAMAGED = "not an lggs weights file, or a damaged one"


@dataclass(frozen=True, eq=False)
class Weights:
    path: Path
    name: str
    """The file's stem and the start of its hash: what a report calls these weights."""

    n_steps: int
    config: NetworkConfig
    parameters: dict[str, np.ndarray] = field(repr=False)

    @cached_property
    def network(self) -> Network:
        """On the CPU. Parameters that do not fit the configuration are an error."""
        import torch

        from lggs_core.network.model import Network

        try:
            with torch.random.fork_rng(devices=[]):
                network = Network(self.config)
            network.load_state_dict({name: torch.tensor(each) for name, each in self.parameters.items()})
        except (TypeError, ValueError, RuntimeError) as error:
            raise LggsError(f"{self.path}: {_DAMAGED}") from error
        return network

    def network_on(self, device: torch.device, precision: Precision = "auto") -> Network:
        """In its fastest form there. A copy, because scans on several devices may share the weights."""
        from lggs_core.network.forms import fuse

        return fuse(deepcopy(self.network).to(device), precision)


def save_weights(network: Network, n_steps: int, path: Path) -> None:
    import safetensors.torch

    about = {"format": FORMAT_VERSION, "config": asdict(network.config), "n_steps": n_steps}
    partial = path.with_suffix(".partial")
    partial.write_bytes(safetensors.torch.save(network.state_dict(), {"lggs": json.dumps(about)}))
    partial.replace(path)


def load_weights(path: Path) -> Weights:
    """A trained network. Missing, damaged or untrained weights are an error."""
    weights = _read(path)
    _ = weights.network  # only the network knows which shapes a configuration needs
    return weights


@cache
def shipped_weights(path: Path) -> Weights:
    """`GUIDED` or `UNGUIDED`, read once. Their shapes are known to fit, so the network can wait."""
    return _read(path)


def with_current_names(parameters: dict[str, Any]) -> dict[str, Any]:
    """The `parameters` of a weights file or a training checkpoint of any format, as `Network` names them."""
    return {
        ".".join(RENAMED_IN_FORMAT_3.get(part, part) for part in name.split(".")): each
        for name, each in parameters.items()
    }


def _read(path: Path) -> Weights:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            about = json.loads((file.metadata() or {})["lggs"])
        if about["format"] > FORMAT_VERSION:
            raise LggsError(f"{path}: weights of format {about['format']} need a newer lggs")
        content = path.read_bytes()
        config, parameters = NetworkConfig(**about["config"]), safetensors.numpy.load(content)
        is_trained = about["n_steps"] >= 1
    except OSError as error:
        raise LggsError(f"{path}: cannot read the weights: {error.strerror or 'no such file'}") from error
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise LggsError(f"{path}: {_DAMAGED}") from error
    # A network without a floor on its attention has minus infinity there.
    finite = (each for name, each in parameters.items() if name != "floor_logit" or config.self_floor)
    if not is_trained or not all(np.isfinite(each).all() for each in finite):
        raise LggsError(f"{path}: these weights are untrained or not finite")
    name = f"{path.stem}-{hashlib.sha256(content).hexdigest()[:8]}"
    return Weights(path, name, about["n_steps"], config, with_current_names(parameters))
