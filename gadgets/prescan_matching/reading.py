"""A prescan's lines as images. They are two small scans, which `KSpaceAssembly` reads like any other."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch

from gadgets.items import Measurement, Readouts
from gadgets.kspace_assembly import KSpaceAssembly
from gadgets.kspace_assembly.lines import LIMITS
from gadgets.scan import flags, limits
from gadgets.scan.context import Context
from gadgets.scan.header import is_siemens
from gadgets.scan.report import Report
from lggs_core.errors import LggsError
from lggs_core.sampling import calibration_shape
from lggs_core.shading.prescan import CoilImages, Prescan

FEWEST_LINES = 8
MEMORY_LIMIT_GB = 2


def read_prescan(blocks: list[Readouts], context: Context) -> tuple[Prescan, list[float]]:
    """And its table position. If either could be the body coil by its channels, it is the later set."""
    coils: dict[tuple[int, ...], list[Readouts]] = defaultdict(list)
    for block in blocks:
        shape, sets = block.data.shape[1:], block.headers["idx"]["set"]
        for number in np.unique(sets):
            lines = Readouts(headers=block.headers[sets == number], data=block.data[sets == number])
            coils[shape[0] <= limits.BODY_CHANNELS, number, *shape].append(lines)
    if len(coils) != 2 or not max(coils)[0]:
        raise LggsError("is not one image each from the array and the body coil")
    array, body = (_assembled(coils[key], context) for key in sorted(coils))
    if not (array.geometry.grid.matches(body.geometry.grid) and array.kspace.mask.equal(body.kspace.mask)):
        raise LggsError("has other lines from the body coil than from the array")
    images = [CoilImages.of(each.kspace, each.geometry.grid, each.geometry.is_3d) for each in (array, body)]
    # Assembly has conjugated Siemens' samples, but the whitening is that of the samples as they came.
    data = images[0].data.conj_physical() if is_siemens(context.header.vendor) else images[0].data
    return Prescan(data, images[1].magnitude, images[0].grid), table_of(array)


def table_of(measurement: Measurement) -> list[float]:
    return measurement.geometry.centre_header["patient_table_position"].tolist()


def _assembled(blocks: list[Readouts], context: Context) -> Measurement:
    headers = np.concatenate([block.headers for block in blocks])
    headers["flags"] &= ~np.uint64(1 << flags.PRESCAN - 1)
    lines = Readouts(headers=headers, data=torch.cat([block.data for block in blocks]))
    own = (*LIMITS.values(), "slice")  # one coil has neither both sets, nor the scan's echoes and averages
    encodings = tuple(
        replace(each, limits={name: limit for name, limit in each.limits.items() if name in own})
        for each in context.header.encodings
    )
    aside = replace(
        context, header=replace(context.header, encodings=encodings), report=Report(), is_live=False
    )
    try:
        volume, *others = KSpaceAssembly(memory_limit_gb=MEMORY_LIMIT_GB)([lines], aside)
    except LggsError as error:
        raise LggsError(f"cannot be understood ({error})") from None
    assert isinstance(volume, Measurement)
    if aside.report.is_cut_short or not volume.is_fully_sampled:
        raise LggsError("is incomplete")
    if others or aside.report.is_suspect:
        why = "it has several volumes" if others else aside.report.warnings[0]
        raise LggsError(f"cannot be understood ({why})")
    if min(calibration_shape(volume.kspace.mask, (FEWEST_LINES, FEWEST_LINES))) < FEWEST_LINES:
        raise LggsError(f"has fewer than {FEWEST_LINES} lines at the centre of k-space")
    return volume
