"""A training run, as its YAML file describes it."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import (
    BaseModel,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
)

from lggs_core.errors import LggsError
from lggs_core.network.config import PRESETS, NetworkConfig


class Source(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    files: str
    """A pattern for NIfTI files in the data folder."""

    share: PositiveFloat = 1
    """How often these images are drawn, all together, relative to the other sources."""

    stripped: bool = False
    """Skull-stripped: most of their examples get a synthetic scalp."""


class Recipe(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    network: NetworkConfig
    """Its fields, or the name of a preset."""

    training: list[Source] = Field(min_length=1)
    validation: list[Source] = []
    """Files that match here are kept out of training."""

    start_from: Path | None = None
    """Weights to begin with, relative to the recipe. Unguided ones can start a guided network."""

    steps: PositiveInt = 2000
    minutes: PositiveFloat | None = None
    """Stop by then, if that comes before the last step; the learning rate follows whichever is nearer."""

    batch_size: PositiveInt = 4
    reuse: PositiveInt = 4
    """How often an example is used on average; simulating one can cost more than a step."""

    pool_size: PositiveInt = 128
    """Batches are drawn from this many of the latest examples, of 2 MB each."""

    learning_rate: PositiveFloat = 2e-3
    """Of the filters. Steps, thresholds and other scalars learn five times as fast."""

    lesion_weight: PositiveFloat = 8
    seed: NonNegativeInt = 0

    @field_validator("network", mode="before")
    @classmethod
    def _preset(cls, network: Any) -> Any:
        if isinstance(network, str) and network not in PRESETS:
            raise ValueError(f"the presets are {', '.join(PRESETS)}")
        return PRESETS[network] if isinstance(network, str) else network


def read_recipe(path: Path) -> Recipe:
    try:
        recipe = Recipe.model_validate(yaml.safe_load(path.read_bytes()))
    except OSError as error:
        raise LggsError(f"{path}: {error.strerror}") from error
    except yaml.YAMLError as error:
        raise LggsError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from error
    except ValidationError as error:
        problem = error.errors()[0]
        raise LggsError(
            f"{path}: {'.'.join(map(str, problem['loc'])) or 'recipe'}: {problem['msg']}"
        ) from error
    return recipe.model_copy(update={"start_from": recipe.start_from and path.parent / recipe.start_from})
