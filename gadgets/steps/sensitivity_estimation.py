"""A volume's coil maps, and the blurred image that they give."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor

from gadgets.context import Context
from gadgets.items import Calibrated, Encoded
from lggs_core.calibration import (
    adapt_to_contrast,
    blurred_image,
    calibration_windows,
    estimate_maps,
    without_echo_phase,
)
from lggs_core.kspace import to_volume
from lggs_core.problem import Encoding
from lggs_core.sampling import effective_acceleration
from lggs_core.volume import Preview, Volume

MOST_WITHOUT_CENTRE = 4.5
"""Above this rate, the coils alone must separate the strong low frequencies, and a head array cannot."""


def coil_maps(
    item: Calibrated, threshold: float, n_sets: Literal["auto", "1", "2"], context: Context
) -> Tensor:
    frame, progress = item.measurement.frame, partial(context.progress, "Coil maps")
    acs = without_echo_phase(item.acs, frame.echo) if frame.is_3d else item.acs
    settings = item.measurement.noise_std, threshold, n_sets, context.device
    maps = context.once(estimate_maps, acs, *settings, progress=progress)
    if maps.shape[1] > 1 and n_sets == "auto":
        context.report.warn(
            "the head is larger than the field of view and folds over; using two sets of maps"
        )
    return maps


def encode(item: Calibrated, maps: Tensor, context: Context) -> Encoded:
    measurement, frame, kspace = item.measurement, item.measurement.frame, item.measurement.kspace
    n_planes, *shape = kspace.mask.shape
    rows, columns = calibration_windows(item.acs.shape[2:], tuple(shape), frame.is_3d)
    window = torch.outer(rows, columns)
    if measurement.reference.is_own:
        blurred = context.once(blurred_image, kspace.select(window > 0), maps, window, context.device)
    else:
        blurred, maps = adapt_to_contrast(Encoding(kspace, maps, context.device), window)
        if not frame.is_3d and effective_acceleration(kspace.mask, is_3d=False) > MOST_WITHOUT_CENTRE:
            context.report.warn("beyond 4× without embedded reference lines, expect residual aliasing")
    whole = torch.ones(n_planes)
    windows = (rows, columns, whole) if frame.is_3d else (whole, rows, columns)
    preview = Preview(Volume(to_volume(blurred, frame.is_3d), frame.grid), windows)
    return Encoded(measurement=measurement, maps=maps, preview=preview)
