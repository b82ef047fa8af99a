"""Preparing the network's input."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from gadgets.items import Centred, Encoded, recast
from gadgets.scan.context import Context

if TYPE_CHECKING:
    from lggs_core.problem import Problem


@dataclass(frozen=True, slots=True, kw_only=True)
class MeanSubtraction:
    """Normalise the intensity, and subtract each plane's mean through the encoding operator.

    A volume leaves a few planes at a time, so the network starts at once.
    """

    takes: ClassVar[tuple[type, ...]] = (Encoded,)
    gives: ClassVar[tuple[type, ...]] = (Centred,)

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        for item in items:
            if isinstance(item, Encoded):
                problem = as_problem(item, context)
                for batch in problem.subtract_means():
                    yield recast(item, Centred, problem=problem, batch=batch)
            else:
                yield item


def as_problem(encoded: Encoded, context: Context) -> Problem:
    from lggs_core.normalisation import intensity_scale
    from lggs_core.problem import Encoding, Problem

    encoding = Encoding(encoded.filled or encoded.measurement.kspace, encoded.maps, context.device)
    # A volume of zeros beside others, such as an echo that was switched off, has no scale.
    return Problem(encoding, intensity_scale(encoded.low_res.volume.data) or 1, encoded.measurement.noise_std)
