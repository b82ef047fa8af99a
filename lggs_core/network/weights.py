"""Weights on disk: one safetensors file that carries its own configuration."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors.torch
import torch

from lggs_core.errors import LggsError
from lggs_core.network.config import NetworkConfig
from lggs_core.network.model import Network

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parent.parent / "weights"
GUIDED, UNGUIDED = SHIPPED / "guided.safetensors", SHIPPED / "unguided.safetensors"


@dataclass(frozen=True)
class Weights:
    network: Network
    name: str
    """The file's stem and the start of its hash: what a report calls these weights."""

    n_steps: int


def save_weights(network: Network, n_steps: int, path: Path) -> None:
    about = {"format": FORMAT_VERSION, "config": asdict(network.config), "n_steps": n_steps}
    partial = path.with_suffix(".partial")
    partial.write_bytes(safetensors.torch.save(network.state_dict(), {"lggs": json.dumps(about)}))
    partial.replace(path)


def load_weights(path: Path) -> Weights:
    """A trained network, on the CPU. Missing, damaged or untrained weights are an error."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            about = json.loads((file.metadata() or {})["lggs"])
        if about["format"] > FORMAT_VERSION:
            raise LggsError(f"{path}: weights of format {about['format']} need a newer lggs")
        content = path.read_bytes()
        with torch.random.fork_rng(devices=[]):
            network = Network(NetworkConfig(**about["config"]))
        network.load_state_dict(safetensors.torch.load(content))
    except OSError as error:
        raise LggsError(f"{path}: cannot read the weights: {error.strerror or 'no such file'}") from error
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise LggsError(f"{path}: not an lggs weights file, or a damaged one") from error
    if about["n_steps"] < 1 or not all(p.isfinite().all() for p in network.parameters() if p.requires_grad):
        raise LggsError(f"{path}: these weights are untrained or not finite")
    return Weights(network, f"{path.stem}-{hashlib.sha256(content).hexdigest()[:8]}", about["n_steps"])
