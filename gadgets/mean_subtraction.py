"""Preparing the network's input."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from gadgets.context import Context
from gadgets.items import Centred, Encoded, Guided


@dataclass(frozen=True, slots=True, kw_only=True)
class MeanSubtraction:
    """Normalise the intensity, and subtract each plane's mean through the encoding operator."""

    takes: ClassVar[tuple[type, ...]] = (Encoded, Guided)
    gives: ClassVar[tuple[type, ...]] = (Centred,)

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        from gadgets.steps.mean_subtraction import as_problem

        for item in items:
            if isinstance(item, Encoded | Guided):
                encoded = item.encoded if isinstance(item, Guided) else item
                item = Centred(source=item, problem=as_problem(encoded, context))
            yield item
