"""A volume's coil maps, and the blurred image that they give."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor

from gadgets.context import Context
from gadgets.items import Calibrated, Encoded
from lggs_core.calibration import (
    blurred_image,
    calibration_windows,
    estimate_maps,
    in_phase_with,
    without_echo_phase,
)
from lggs_core.espirit import CALIBRATION_SIZE
from lggs_core.fourier import hann
from lggs_core.hollow import estimated_block, with_estimated_centre
from lggs_core.kspace import to_volume
from lggs_core.problem import Encoding
from lggs_core.volume import Preview, Volume


def coil_maps(
    item: Calibrated, threshold: float, n_sets: Literal["auto", "1", "2"], context: Context
) -> Tensor:
    frame, progress = item.measurement.frame, partial(context.progress, "Coil maps")
    acs = without_echo_phase(item.acs, frame.echo) if frame.is_3d else item.acs
    size = max(CALIBRATION_SIZE, *acs.shape[2 : 4 if frame.is_3d else 3])  # a readout is cropped
    settings = item.measurement.noise_std, threshold, n_sets, context.device, size
    maps = context.once(estimate_maps, acs, *settings, progress=progress)
    if maps.shape[1] > 1 and n_sets == "auto":
        context.report.warn(
            "the head is larger than the field of view and folds over; using two sets of maps", "fold-over"
        )
    return maps


def encode(item: Calibrated, maps: Tensor, context: Context) -> Encoded:
    measurement, frame, kspace = item.measurement, item.measurement.frame, item.measurement.kspace
    n_planes, *shape = kspace.mask.shape
    if is_own := measurement.reference.is_own:
        rows, columns = calibration_windows(item.acs.shape[2:], tuple(shape), frame.is_3d)
    else:
        kspace = with_estimated_centre(Encoding(kspace, maps, context.device), item.acs, frame.is_3d)
        block = estimated_block(tuple(shape), frame.is_3d)
        maps, (rows, columns) = in_phase_with(maps, kspace.central(block)), map(hann, shape, block)
    window = torch.outer(rows, columns)
    blurred = context.once(blurred_image, kspace.select(window > 0), maps, window, context.device)
    whole = torch.ones(n_planes)
    windows = (rows, columns, whole) if frame.is_3d else (whole, rows, columns)
    preview = Preview(Volume(to_volume(blurred, frame.is_3d), frame.grid), windows)
    return Encoded(measurement=measurement, maps=maps, preview=preview, filled=None if is_own else kspace)
