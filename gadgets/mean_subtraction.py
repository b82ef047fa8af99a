"""Preparing the network's input."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from gadgets.context import Context
from gadgets.items import Centred, Encoded, Guided
from lggs_core.normalisation import intensity_scale
from lggs_core.problem import Encoding, Problem


@dataclass(frozen=True, slots=True, kw_only=True)
class MeanSubtraction:
    """Normalise the intensity, and subtract each plane's mean through the encoding operator."""

    takes: ClassVar[tuple[type, ...]] = (Encoded, Guided)
    gives: ClassVar[tuple[type, ...]] = (Centred,)

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        for item in items:
            if isinstance(item, Encoded | Guided):
                encoded = item.encoded if isinstance(item, Guided) else item
                item = Centred(source=item, problem=as_problem(encoded, context))
            yield item


def as_problem(encoded: Encoded, context: Context) -> Problem:
    # A volume of zeros beside others, such as an echo that was switched off, has no scale.
    scale = intensity_scale(encoded.preview.volume.data) or 1
    measurement = encoded.measurement
    return Problem(Encoding(measurement.kspace, encoded.maps, context.device), scale, measurement.noise_std)
