"""A training run, as its YAML file describes it."""

from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import (
    BaseModel,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
)

from lggs_core.errors import LggsError
from lggs_core.network.config import PRESETS, NetworkConfig
from lggs_core.network.weights import SHIPPED, load_weights


class Source(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    files: str
    """A pattern for NIfTI files or those of `lggs prepare`, relative to the data folder."""

    share: PositiveFloat = 1
    """How often these images are drawn, all together, relative to the other sources."""

    stripped: bool = False
    """Skull-stripped: most of their examples get a synthetic scalp."""


class Recipe(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    network: NetworkConfig
    """Its fields, or the name of a preset. A file may leave it to the weights of `start_from`."""

    training: list[Source] = Field(min_length=1)
    validation: list[Source] = []
    """Files that match here are kept out of training, and so are all prepared files of their patients."""

    start_from: Path | None = None
    """Weights to begin with: `guided`, `unguided` or a file relative to the recipe.
    Parts that do not fit start anew."""

    steps: PositiveInt = 2000
    minutes: PositiveFloat | None = None
    """Stop by then, if that comes before the last step; the learning rate follows whichever is nearer."""

    batch_size: PositiveInt = 4
    """Of each process."""

    gradient_checkpointing: bool = False
    """Compute each layer again in the backward pass, which trades time for memory."""

    reuse: PositiveInt = 4
    """How often an example is used on average; simulating one can cost more than a step."""

    pool_size: PositiveInt = 128
    """Batches are drawn from this many of the latest examples, of 2 MB each."""

    optimiser: Literal["soap", "adam"] = "soap"
    """Of the filters. All else learns by Adam."""

    schedule: Literal["trapezoid", "cosine"] = "trapezoid"
    """The trapezoid is a quick rise, a plateau, and a straight fall over the last four fifths."""

    learning_rate: PositiveFloat = 2e-3
    final_learning_rate: NonNegativeFloat = 0
    scalar_rate: PositiveFloat = 5
    """Steps, thresholds and other scalars learn this many times as fast as the filters."""

    steering_rate: PositiveFloat = 1
    """Likewise for the steering network, which has more to learn when it joins trained layers."""

    gradient_clip: PositiveFloat = 1
    lesion_weight: PositiveFloat = 8
    seed: NonNegativeInt = 0

    @field_validator("network", mode="before")
    @classmethod
    def _preset(cls, network: Any) -> Any:
        if isinstance(network, str) and network not in PRESETS:
            raise ValueError(f"the presets are {', '.join(PRESETS)}")
        return PRESETS[network] if isinstance(network, str) else network


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML's libraries silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"{repeated[0]} is given twice")
        return super().construct_mapping(node, deep)


def read_recipe(path: Path) -> Recipe:
    try:
        fields = yaml.load(path.read_bytes(), _Loader)
        if isinstance(fields, dict) and isinstance(start := fields.get("start_from"), str):
            shipped = {weights.stem: weights for weights in SHIPPED.glob("*.safetensors")}
            fields["start_from"] = shipped.get(start, path.parent / Path(start).expanduser())
            if "network" not in fields:
                fields["network"] = load_weights(fields["start_from"]).network.config
        return Recipe.model_validate(fields)
    except OSError as error:
        raise LggsError(f"{path}: {error.strerror}") from error
    except yaml.YAMLError as error:
        raise LggsError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from error
    except ValidationError as error:
        problem = error.errors()[0]
        raise LggsError(
            f"{path}: {'.'.join(map(str, problem['loc'])) or 'recipe'}: {problem['msg']}"
        ) from error
