"""Looking inside a chain."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import ClassVar, Literal

from gadgets import Gadget
from gadgets.items import (
    Calibrated,
    Centred,
    Encoded,
    Image,
    Measurement,
    Readouts,
    Reconstruction,
    WithCandidates,
)
from gadgets.scan.context import Context

_CARRIERS = {
    "readouts": Readouts,
    "kspace": Measurement,
    "acs": Calibrated,
    "maps": Encoded,
    "guide": Encoded,
    "input": Centred,
    "reconstruction": Reconstruction,
    "image": Image,
}


@dataclass(frozen=True, kw_only=True)
class Dump:
    """Write an intermediate to files, for debugging, and pass everything on unchanged."""

    takes: ClassVar[tuple[type, ...]] = tuple(_CARRIERS.values())
    gives: ClassVar[tuple[type, ...]] = takes

    what: Literal["readouts", "kspace", "acs", "maps", "guide", "input", "reconstruction", "image"]
    """The intermediate, as it is at this place in the chain."""

    folder: Path
    """Each scan gets a new folder in this one, which only you can read and which its report names."""

    def __post_init__(self) -> None:
        for role in ("takes", "gives"):  # so that the loader refuses a place where `what` never passes
            object.__setattr__(self, role, (_CARRIERS[self.what],))
        if self.folder.is_file():
            raise ValueError("folder is a file")

    def link(self, chain: Iterable[Gadget]) -> None:
        earlier = takewhile(lambda gadget: gadget is not self, chain)
        if self.what == "guide" and not any(WithCandidates in gadget.takes for gadget in earlier):
            raise ValueError("there is no guide yet; put it after PriorRegistration")

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        from gadgets.dump.files import Dumper

        dumper = Dumper(self.what, self.folder, context.report)
        for item in items:
            if isinstance(item, self.takes):
                dumper.add(item)  # first, since the next gadget may be the one that fails
            yield item
            del item  # or one volume's k-space would stay in memory while the next is made
