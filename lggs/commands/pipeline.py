"""`lggs gadgets` and `lggs check`."""

import dataclasses
import inspect
import textwrap
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

import typer

from lggs.commands.terminal import SettingsOption, parse_settings, say

_REQUIRED, _OPTIONAL = "(required)", "(optional)"
_INTRODUCTION = """\
# Gadgets

<!-- Generated from the code: lggs gadgets --markdown > docs/gadgets.md -->

Set a property in a [pipeline file](pipelines.md#the-file), or with `--set GADGET.PROPERTY=VALUE`. A gadget
takes and gives [stream items](architecture.md#the-stream), and passes on those that it does not take."""


class _Description(NamedTuple):
    name: str
    takes: list[str]
    gives: list[str]
    purpose: str
    properties: list[tuple[str, list[str], str, str]]
    """Each with its name, its types or choices, its default and its meaning."""


def gadgets(
    name: Annotated[str | None, typer.Argument(metavar="[GADGET]", help="Describe only this one.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="As the manual's reference page.")] = False,
) -> None:
    """List the gadgets with their properties."""
    from pipelines.loading.registry import known_gadgets

    described = [_describe(each) for each in ([name] if name else known_gadgets())]
    parts = map(_as_markdown if markdown else _as_text, described)
    typer.echo("\n\n".join([_INTRODUCTION, *parts] if markdown and not name else parts))


def check(
    pipeline: Annotated[str, typer.Argument(metavar="FILE.xml", help="Or the name of a shipped pipeline.")],
    settings: SettingsOption = None,
) -> None:
    """Check a pipeline without running it, and print its chain with the values that it would use."""
    from pipelines.loading.loader import load_pipeline

    chain = load_pipeline(pipeline, parse_settings(settings))
    for name, gadget in chain.items():
        say(f"{name}: {gadget!r}")
    typer.echo(f"The pipeline is valid: {len(chain)} gadgets.")


def _describe(name: str) -> _Description:
    from pipelines.loading.registry import find_gadget, properties_of, property_docs

    gadget = find_gadget(name)
    docs = property_docs(gadget)
    return _Description(
        name,
        [kind.__name__ for kind in gadget.takes],
        [kind.__name__ for kind in gadget.gives],
        " ".join((inspect.getdoc(gadget) or "").split()),
        [
            (key, _choices(kind), _default(default), docs.get(key, ""))
            for key, (kind, default) in properties_of(gadget).items()
        ],
    )


def _as_text(gadget: _Description) -> str:
    heading = f"{gadget.name}  ({', '.join(gadget.takes)} -> {', '.join(gadget.gives)})"
    lines = [textwrap.fill(heading, 100, subsequent_indent=" " * 8), _wrapped(gadget.purpose, 2)]
    for key, choices, default, meaning in gadget.properties:
        equals = "" if default in (_REQUIRED, _OPTIONAL) else "= "
        lines += [f"  {key}: {' | '.join(choices)} {equals}{default}", _wrapped(meaning, 6)]
    return "\n".join(lines)


def _as_markdown(gadget: _Description) -> str:
    lines = [f"## {gadget.name}", "", gadget.purpose, ""]
    gives = "the same" if gadget.gives == gadget.takes else _listed(gadget.gives)
    lines.append(f"Takes {_listed(gadget.takes)}. Gives {gives}.")
    if gadget.properties:
        lines += ["", "| Property | Values | Default | Meaning |", "|---|---|---|---|"]
    for key, choices, default, meaning in gadget.properties:
        shown = default if default in (_REQUIRED, _OPTIONAL) else f"`{default}`"
        cells = [f"`{key}`", _listed(choices), shown, meaning]
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines)


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _wrapped(text: str, indent: int) -> str:
    return textwrap.indent(textwrap.fill(text, 100 - indent), " " * indent)


def _choices(kind: Any) -> list[str]:
    if get_origin(kind) is Literal:
        return [*map(str, get_args(kind))]
    return [option.__name__.lower() for option in get_args(kind) or [kind] if option is not type(None)]


def _default(value: object) -> str:
    if value is dataclasses.MISSING or value is None:
        return _OPTIONAL if value is None else _REQUIRED
    return str(value).lower() if isinstance(value, bool) else str(value)
