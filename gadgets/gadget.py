"""What a gadget is."""

from collections.abc import Iterable, Iterator
from typing import ClassVar, Protocol

from gadgets.context import Context


class Gadget(Protocol):
    """A frozen dataclass whose fields are its XML properties, each with a docstring.

    It checks their ranges in `__post_init__` (raising `ValueError`), keeps per-scan state inside its
    generator, never changes an item in place, and passes on the items that it does not take.

    One that stands between assembly and reconstruction, and has no side effects, may set the class variable
    `rehearses = True`. It then also sees drafts of a live scan, and can start slow work by `Context.once`.
    One with slow preparations may have a method `warm_up(device)`, which a server calls before any scan.
    One that depends on another may have a method `link(chain)`, which the loader calls with all gadgets.
    """

    takes: ClassVar[tuple[type, ...]]
    gives: ClassVar[tuple[type, ...]]

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]: ...
