"""Letting the data judge every image."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from gadgets.context import Context
from gadgets.items import Reconstruction


@dataclass(frozen=True, slots=True, kw_only=True)
class ImageCheck:
    """Find images that may be wrong: those that do not explain the measured lines, or that stay aliased.

    A chain that does not list this gadget gets it after its solver, and only checked images are stored.
    """

    takes: ClassVar[tuple[type, ...]] = (Reconstruction,)
    gives: ClassVar[tuple[type, ...]] = (Reconstruction,)

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        from gadgets.steps.image_check import VolumeCheck

        check = None
        for item in items:
            if isinstance(item, Reconstruction) and item.fit:
                if check is None or item.first_slice == 0:
                    check = VolumeCheck(item.fit.measurement, context.report)
                check.add(item.fit, item.first_slice)
                item = replace(item, fit=None, is_checked=True)
            yield item
