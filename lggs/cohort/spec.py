"""A pipeline in a form that can go to another process, with a hash of all that shapes its results."""

import dataclasses
import hashlib
import sys
from collections.abc import Mapping
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Self

from pipelines.loading.loader import Pipeline, load_pipeline

_PACKAGES = ("gadgets", "lggs", "lggs_core", "pipelines", "prior_store")


@dataclasses.dataclass(frozen=True)
class PipelineSpec:
    pipeline: str
    settings: tuple[tuple[str, str], ...]
    folder: Path
    """Where relative paths in the two above start."""

    digest: str

    @classmethod
    def checked(cls, pipeline: str, settings: Mapping[str, str]) -> Self:
        return cls(
            pipeline, tuple(settings.items()), Path.cwd(), digest_of(load_pipeline(pipeline, settings))
        )


@lru_cache(maxsize=1)
def loaded(spec: PipelineSpec) -> Pipeline:
    return load_pipeline(spec.pipeline, dict(spec.settings))


def digest_of(pipeline: Pipeline) -> str:
    """Of the gadgets' values, their code, the files that they name, and lggs with its weights."""
    digest = hashlib.sha256(version("lggs").encode())
    root = Path(__file__).parents[2]
    files = sorted(file for name in _PACKAGES for file in (root / name).rglob("*"))
    files = [file for file in files if "__pycache__" not in file.parts]
    for name, gadget in pipeline.items():
        files.append(Path(sys.modules[type(gadget).__module__].__file__ or ""))
        digest.update(f"{name} {type(gadget).__name__}".encode())
        for field in dataclasses.fields(gadget):  # type: ignore[arg-type]
            if field.init and isinstance(value := getattr(gadget, field.name), Path) and value.is_file():
                files.append(value)
            elif field.init:
                digest.update(f"{field.name}={value!r}".encode())
    for file in filter(Path.is_file, files):
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()
