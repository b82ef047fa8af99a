"""A volume's sampling pattern as a picture."""

from typing import NamedTuple

import numpy as np

from gadgets.items import Measurement
from lggs_core.fourier import centre

SOMETIMES, MEASURED, CALIBRATION = 1, 2, 3


class Sampling(NamedTuple):
    kinds: np.ndarray
    """(row, column), uint8: zero, or one of the three above. `SOMETIMES` is in some planes only."""

    calibration: tuple[int, ...] | None
    """The rows and columns of the block that the coil maps come from."""

    is_calibration_own: bool
    n_coils: int


def sampling_of(measurement: Measurement, calibration: tuple[int, ...] | None = None) -> Sampling:
    mask, is_own = measurement.kspace.mask.numpy(), measurement.reference.is_own
    kinds = np.select([mask.all(0), mask.any(0)], [MEASURED, SOMETIMES]).astype(np.uint8)
    if calibration and is_own:
        kinds[tuple(map(centre, kinds.shape, calibration))] = CALIBRATION
    return Sampling(kinds, calibration and tuple(calibration), is_own, measurement.kspace.n_coils)
