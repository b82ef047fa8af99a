"""A volume as the problem that the networks solve."""

from gadgets.context import Context
from gadgets.items import Encoded
from lggs_core.normalisation import intensity_scale
from lggs_core.problem import Encoding, Problem


def as_problem(encoded: Encoded, context: Context) -> Problem:
    # A volume of zeros beside others, such as an echo that was switched off, has no scale.
    scale = intensity_scale(encoded.preview.volume.data) or 1
    measurement = encoded.measurement
    return Problem(
        Encoding(encoded.filled or measurement.kspace, encoded.maps, context.device),
        scale,
        measurement.noise_std,
    )
