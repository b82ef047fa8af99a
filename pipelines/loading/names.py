"""Answering a misspelt name."""

from collections.abc import Iterable
from difflib import get_close_matches


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """A message that suggests the nearest known name, or lists them all if none is near."""
    by_lower = {each.lower(): each for each in known}
    if nearest := get_close_matches(name.lower(), by_lower, 1):
        return f"unknown {kind}: {name!r}; did you mean {by_lower[nearest[0]]!r}?"
    advice = f"choose from {', '.join(by_lower.values())}" if by_lower else "it has none"
    return f"unknown {kind}: {name!r}; {advice}"
