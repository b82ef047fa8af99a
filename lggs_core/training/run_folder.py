"""What a run keeps on disk: its checkpoint, its weights and its logs."""

import io
import json
import pickle
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

from lggs_core.errors import LggsError
from lggs_core.network.model import Network
from lggs_core.network.weights import save_weights, with_current_names
from lggs_core.training import ranks
from lggs_core.training.optimisers import Optimisers
from lggs_core.training.recipe import Recipe

FREE_TO_CHANGE = {"start_from", "gradient_checkpointing"}


@dataclass(frozen=True)
class RunFolder:
    path: Path
    recipe: Recipe
    network: Network
    optimisers: Optimisers

    @property
    def weights(self) -> Path:
        return self.path / "weights.safetensors"

    @property
    def _checkpoint(self) -> Path:
        return self.path / "checkpoint.pt"

    def resume(self) -> tuple[int, float]:
        """Load the checkpoint, if any, and return its step and seconds. Only the first process needs it."""
        content = ranks.object_of_first(self._open() if ranks.rank() == 0 else None)
        if content is None:
            return 0, 0.0
        try:
            checkpoint = torch.load(io.BytesIO(content), "cpu")
        except (RuntimeError, EOFError, ValueError, pickle.UnpicklingError) as error:
            raise LggsError(f"{self._checkpoint} is damaged: choose another output folder") from error
        before = Recipe.model_validate_json(checkpoint["recipe"])
        if changed := [k for k, v in self.recipe if k not in FREE_TO_CHANGE and v != getattr(before, k)]:
            raise LggsError(
                f"{self.path} holds a run of another recipe ({changed[0]}): choose another output folder"
            )
        self.network.load_state_dict(with_current_names(checkpoint["network"]))
        self.optimisers.load_state_dict(checkpoint["optimisers"])
        if ranks.rank() == 0:  # the run may have stopped between its two files
            save_weights(self.network, checkpoint["step"], self.weights)
        return checkpoint["step"], checkpoint["seconds"]

    def save(self, figures: dict[str, float]) -> None:
        states = {"network": self.network.state_dict(), "optimisers": self.optimisers.state_dict()}
        partial = self._checkpoint.with_suffix(".partial")
        torch.save({"recipe": self.recipe.model_dump_json(), **states, **figures}, partial)
        partial.replace(self._checkpoint)
        save_weights(self.network, int(figures["step"]), self.weights)
        with (self.path / "log.jsonl").open("a") as log:
            print(json.dumps(figures), file=log)

    def plot(self, step: int, curves: dict[str, list[float]], picture: Tensor | None) -> None:
        """For TensorBoard: `curves` that end at `step`, and a grey `picture` (row, column) from 0 to 1."""
        if not find_spec("tensorboard"):  # it comes with the extra `train`, and the log has the main figures
            return
        from torch.utils.tensorboard import SummaryWriter

        with SummaryWriter(self.path / "tensorboard") as board:
            for name, values in curves.items():
                for at, value in enumerate(values, step + 1 - len(values)):
                    board.add_scalar(name, value, at)
            if picture is not None:
                board.add_image("validation/examples", picture, step, dataformats="HW")

    def _open(self) -> bytes | None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if self._checkpoint.exists():
                return self._checkpoint.read_bytes()
        except OSError as error:
            raise LggsError(f"{self.path}: {error.strerror}") from error
        if self.weights.exists():
            raise LggsError(
                f"{self.path} holds weights, but no run to go on with: choose another output folder"
            )
        return None
