"""`lggs gadgets` and `lggs check`."""

import dataclasses
import inspect
import textwrap
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from pipelines.cli.terminal import SettingsOption, parse_settings, printable


def gadgets(
    name: Annotated[str | None, typer.Argument(metavar="[GADGET]", help="Describe only this one.")] = None,
) -> None:
    """List the gadgets with their properties."""
    from pipelines.loading.registry import find_gadget, known_gadgets, properties_of, property_docs

    for each in [name] if name else known_gadgets():
        gadget = find_gadget(each)
        takes, gives = (", ".join(kind.__name__ for kind in kinds) for kinds in (gadget.takes, gadget.gives))
        typer.echo(f"{each}  ({takes} -> {gives})\n{_wrapped(inspect.getdoc(gadget) or '', 2)}")
        docs = property_docs(gadget)
        for key, (kind, default) in properties_of(gadget).items():
            typer.echo(f"  {key}: {_kind(kind)}{_default(default)}\n{_wrapped(docs.get(key, ''), 6)}")
        typer.echo()


def check(
    pipeline: Annotated[str, typer.Argument(metavar="FILE.xml", help="Or the name of a shipped pipeline.")],
    settings: SettingsOption = None,
) -> None:
    """Check a pipeline without running it, and print its chain with the values that it would use."""
    from pipelines.loading.loader import load_pipeline

    chain = load_pipeline(pipeline, parse_settings(settings))
    for name, gadget in chain.items():
        typer.echo(printable(f"{name}: {gadget!r}"))
    typer.echo(f"The pipeline is valid: {len(chain)} gadgets.")


def _wrapped(text: str, indent: int) -> str:
    return textwrap.indent(textwrap.fill(" ".join(text.split()), 100 - indent), " " * indent)


def _kind(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return " | ".join(map(str, get_args(kind)))
    return " | ".join(
        option.__name__.lower() for option in get_args(kind) or [kind] if option is not type(None)
    )


def _default(value: object) -> str:
    if value is dataclasses.MISSING:
        return " (required)"
    return (
        " (optional)" if value is None else f" = {str(value).lower() if isinstance(value, bool) else value}"
    )
