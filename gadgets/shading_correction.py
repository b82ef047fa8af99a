"""Evening out the receive array's shading, in what is delivered."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from gadgets import Gadget
from gadgets.items import ExtraSeries, Reconstruction, Shading, Slices
from gadgets.prior_archive import PriorArchive
from gadgets.scan.context import Context

IN_IMAGE_UNITS = {"image", "unguided", "disagreement", "prior"}
"""The series that get the gain. The others are shares, in which it cancels."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ShadingCorrection:
    """Even out the coils' shading by a smooth gain of 1/3 to 3. Stored exams stay uncorrected."""

    takes: ClassVar[tuple[type, ...]] = (Reconstruction, ExtraSeries)
    gives: ClassVar[tuple[type, ...]] = (Reconstruction, ExtraSeries)

    from_prescan: bool = True
    """Use the gain that PrescanMatching finds, where the scan brings a body-coil prescan."""

    from_image: bool = False
    """Otherwise estimate it from the image. That flattens broad anatomy too, and holds all slices back."""

    def link(self, chain: Iterable[Gadget]) -> None:
        gadgets = list(chain)
        if any(isinstance(each, PriorArchive) for each in gadgets[gadgets.index(self) :]):
            raise ValueError("put it after PriorArchive, so that stored exams stay comparable")

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        latest, waiting = Shading(), []
        of_stack: dict[int, Shading] = {}  # so that all parts and series of a volume are treated alike
        for item in items:
            if isinstance(item, Shading):
                latest = item if self.from_prescan else latest
                if latest.problem:
                    so = "estimated from the image" if self.from_image else "not corrected"
                    context.report.warn(f"shading is {so}, as the prescan {latest.problem}", "shading")
            elif not isinstance(item, Slices):
                yield item
            elif (shading := of_stack.setdefault(item.geometry.counters.stack, latest)).gain:
                yield _corrected(item, shading, "the body-coil prescan")
            elif self.from_image:
                waiting.append(item)
            else:
                yield item
        if waiting:
            yield from _corrected_from_images(waiting)


def _corrected_from_images(parts: list[Slices]) -> Iterator[Slices]:
    """A stack's echoes and repetitions share the gain of its first, which keeps their ratios."""
    from gadgets.parts import whole_reconstructions
    from lggs_core.shading.image import gain_from_image

    of_stack = {}
    for whole in whole_reconstructions(part for part in parts if isinstance(part, Reconstruction)):
        if (stack := whole.geometry.counters.stack) not in of_stack:
            of_stack[stack] = Shading(gain_from_image(whole.volume))
    for part in parts:
        yield _corrected(part, of_stack.get(part.geometry.counters.stack, Shading()), "the image")


def _corrected(part: Slices, shading: Shading, source: str) -> Slices:
    from lggs_core.shading.gain import with_gain

    if not shading.gain or getattr(part, "name", "image") not in IN_IMAGE_UNITS:
        return part
    return replace(
        part,
        volume=with_gain(part.volume, shading.gain),
        geometry=replace(part.geometry, gain=shading.gain),
        provenance=replace(part.provenance, shading_from=source),
    )
