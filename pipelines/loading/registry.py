"""Finding a gadget's class by name, and reading its properties."""

import ast
import dataclasses
import importlib
import importlib.util
import inspect
import sys
import textwrap
from importlib.metadata import entry_points
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, get_type_hints

from gadgets import BUILT_IN, Gadget
from lggs_core.errors import LggsError
from pipelines.loading.names import unknown


class Property(NamedTuple):
    type: Any
    default: Any
    """`dataclasses.MISSING` if a value must be given."""


def known_gadgets() -> dict[str, str]:
    """Each name with its `module:Class`: ours, and those of the entry point group `lggs.gadgets`."""
    ours = {name: f"gadgets.{module}:{name}" for name, module in BUILT_IN.items()}
    installed = entry_points(group="lggs.gadgets")
    return ours | {point.name: point.value for point in installed if point.name not in ours}


def find_gadget(classname: str, folder: Path | None = None) -> type[Gadget]:
    """By name, or as `module:Class`, whose module may lie in `folder`.

    Naming a module runs its code, so that takes a `folder`: only a local file has one.
    """
    if classname in BUILT_IN:
        return getattr(importlib.import_module(f"gadgets.{BUILT_IN[classname]}"), classname)
    if ":" in classname and folder is None:
        raise LggsError(f"only a local pipeline file may name a module, as {classname!r} does")
    known = known_gadgets()
    if ":" not in classname and classname not in known:
        raise LggsError(unknown("gadget", classname, known))
    module_name, _, name = known.get(classname, classname).partition(":")
    try:
        found = getattr(_import(module_name, folder if ":" in classname else None), name)
    except Exception as error:  # the user's module can raise anything
        raise LggsError(f"cannot load the gadget {classname!r}: {type(error).__name__}: {error}") from error
    is_dataclass = isinstance(found, type) and dataclasses.is_dataclass(found)
    if not is_dataclass or {"takes", "gives", "__call__"} - {*dir(found)}:
        raise LggsError(f"{classname!r} is not a gadget: a dataclass with `takes`, `gives` and `__call__`")
    return found


def properties_of(gadget: type) -> dict[str, Property]:
    hints = get_type_hints(gadget)
    return {f.name: Property(hints[f.name], f.default) for f in dataclasses.fields(gadget) if f.init}


def property_docs(gadget: type) -> dict[str, str]:
    """The docstring under each field, which Python itself does not keep."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(gadget))).body
    docs = {}
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                docs[name] = " ".join(text.split())
    return docs


def _import(name: str, folder: Path | None) -> ModuleType:
    if folder is None or not (path := folder / f"{name}.py").is_file():
        return importlib.import_module(name)
    # Known by its path, so that it can neither shadow a package nor be mistaken for a namesake elsewhere.
    spec = importlib.util.spec_from_file_location(str(path.resolve().with_suffix("")), path)
    assert spec is not None
    assert spec.loader is not None
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
