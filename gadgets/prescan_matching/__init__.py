"""From a body-coil prescan to the gain that evens out the array's shading."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from gadgets.items import Measurement, PrescanLines
from gadgets.scan.context import Context


@dataclass(frozen=True, slots=True, kw_only=True)
class PrescanMatching:
    """Test the scan's body-coil prescan against its reference lines, and find the gain for ShadingCorrection.

    The prescan is the scan's own surface-coil correction lines, or else the adjustment scan that its header
    names, which is stored when it passes here. This must come before the coils are compressed.
    """

    takes: ClassVar[tuple[type, ...]] = (Measurement,)
    gives: ClassVar[tuple[type, ...]] = (Measurement,)

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        from gadgets.prescan_matching.matching import Matcher

        matcher = None
        for item in items:
            if isinstance(item, PrescanLines):
                matcher = Matcher(item, context)
                continue
            if matcher and isinstance(item, Measurement):
                yield from matcher.judge(item)
            yield item
            del item  # or one volume's k-space would stay in memory while the next is made
        if matcher:
            matcher.store_if_alone()
