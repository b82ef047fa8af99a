"""Bringing what converters write to the standard's meaning: units, partitions, and folded fields of view."""

from dataclasses import replace

import numpy as np

from gadgets.kspace_assembly import refusals, units
from gadgets.kspace_assembly.axes import Warn
from gadgets.kspace_assembly.lines import AXES, LIMITS, STEP_2, Lines
from gadgets.scan.header import Encoding, Header, Limit, Space, is_ge
from lggs_core.errors import LggsError
from lggs_core.line_patterns import are_partitions


def standard_encoding(
    lines: Lines, numbers: np.ndarray, separate: np.ndarray, header: Header, warn: Warn
) -> Encoding:
    """The encoding of the lines `numbers`, which make up the images. Their headers are changed to match."""
    spaces = np.unique(lines.headers["encoding_space_ref"][numbers])
    if len(spaces) > 1:
        raise LggsError("the imaging lines differ in encoding_space_ref, and only one space is supported")
    own = int(spaces[0])
    encoding = refusals.usable_encoding(header, own)
    if encoding.trajectory == "other":
        warn("the header's trajectory is 'other'; the lines store none, and are taken as Cartesian", "header")

    for other in np.setdiff1d(lines.headers["encoding_space_ref"][separate], own):
        encoding = _unfolded(lines, encoding, own, refusals.usable_encoding(header, int(other)))
    positions = lines.headers["position"][numbers]
    fov_unit, position_unit = units.factors(encoding, header.encodings[own], positions, warn)
    lines.headers["position"] *= position_unit
    encoded, recon = (
        replace(space, fov_mm=tuple(fov_unit * size for size in space.fov_mm))
        for space in (encoding.encoded, encoding.recon)
    )
    encoding = replace(encoding, encoded=encoded, recon=recon)

    if _has_partitions_as_slices(lines, numbers, encoding):
        return _as_partitions(lines, numbers, encoding, is_ge(header.vendor), warn)
    if is_ge(header.vendor) and not np.ptp(lines.counter(STEP_2, numbers)):
        # For slices, its converter gives the thickness as encoded, and the spacing as reconstructed.
        return replace(encoding, recon=_along(recon, 0, recon.matrix[0], encoded.fov_mm[0]))
    return encoding


def _along(space: Space, axis: int, size: int, fov_mm: float) -> Space:
    return Space(
        matrix=(*space.matrix[:axis], size, *space.matrix[axis + 1 :]),
        fov_mm=(*space.fov_mm[:axis], fov_mm, *space.fov_mm[axis + 1 :]),
    )


def _unfolded(lines: Lines, encoding: Encoding, space: int, reference: Encoding) -> Encoding:
    """A SENSE scan may number its lines in its folded view. In the reference's view they are a lattice."""
    is_own = lines.headers["encoding_space_ref"] == space
    for counter, axis in AXES.items():
        size, fov_mm = encoding.encoded.matrix[axis], encoding.encoded.fov_mm[axis]
        ratio = reference.encoded.fov_mm[axis] / (fov_mm or np.inf)
        rate, steps = round(ratio), lines.headers["idx"][counter]
        if size <= 2 or rate < 2 or abs(ratio / rate - 1) > 0.02 or int(steps[is_own].max()) * rate >= 2**16:
            continue
        steps[is_own] *= rate
        old = encoding.limits.get(LIMITS[counter]) or Limit(minimum=0, maximum=size - 1, centre=None)
        centre = size // 2 if old.centre is None else old.centre
        limit = Limit(minimum=old.minimum * rate, maximum=(old.maximum + 1) * rate - 1, centre=centre * rate)
        encoded = _along(encoding.encoded, axis, size * rate, fov_mm * rate)
        encoding = replace(encoding, encoded=encoded, limits=encoding.limits | {LIMITS[counter]: limit})
    return encoding


def _has_partitions_as_slices(lines: Lines, numbers: np.ndarray, encoding: Encoding) -> bool:
    if encoding.encoded.matrix[0] <= 2 or np.ptp(lines.counter(STEP_2, numbers)):
        return False
    return are_partitions(np.array([lines.energy[each].max() for each in lines.split(numbers, "slice")]))


def _as_partitions(
    lines: Lines, numbers: np.ndarray, encoding: Encoding, from_ge: bool, warn: Warn
) -> Encoding:
    """Each partition has the position of the slice of its number, and the header may give one's thickness."""
    headers, n = lines.headers, encoding.encoded.matrix[0]
    counters = lines.counter("slice", numbers)
    if counters.max() >= n:
        raise LggsError(f"the slice counter numbers partitions, but passes encodedSpace.matrixSize.z of {n}")
    first, last = numbers[[counters.argmin(), counters.argmax()]]
    step = (headers["position"][last] - headers["position"][first]) / np.ptp(counters)
    spacing, depth = float(np.linalg.norm(step)), encoding.encoded.fov_mm[0]
    recon = encoding.recon
    if from_ge or abs(spacing - depth) < abs(spacing * n - depth):
        depth = n * (depth or spacing)
        recon = _along(recon, 0, recon.matrix[0], depth)
    if spacing and abs(spacing * n - depth) > 0.02 * depth:
        warn("the partitions' positions contradict the header's fieldOfView_mm.z", "geometry", "severe")
    warn("the slice counter numbers the partitions of a 3D scan, and is read so", "header")

    headers["position"] = headers["position"][first] + (n // 2 - counters.min()) * step
    if headers["slice_dir"][first] @ step < 0:
        headers["slice_dir"] *= -1
    headers["idx"][STEP_2], headers["idx"]["slice"] = headers["idx"]["slice"], 0
    limits = encoding.limits.copy()
    partitions = limits.pop("slice", None)
    if not partitions or partitions.maximum < counters.max():
        partitions = Limit(minimum=0, maximum=n - 1, centre=None)
    limits[LIMITS[STEP_2]] = replace(partitions, centre=partitions.centre or None)
    return replace(encoding, encoded=_along(encoding.encoded, 0, n, depth), recon=recon, limits=limits)
