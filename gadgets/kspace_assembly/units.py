"""Fields of view that are not in millimetres. The scans in question are of heads."""

from dataclasses import replace

import numpy as np

from gadgets.kspace_assembly.axes import Warn
from gadgets.scan.header import Encoding, Space

PLAUSIBLE_MM = (64, 1500)
"""For the longer side of a slice."""


def in_millimetres(space: Space) -> Space:
    """No view is a millimetre wide, or five metres; such numbers are metres and micrometres."""
    depth, *sides = space.fov_mm
    scales = [1e3 if 0 < side < 1.5 else 1e-3 if side > 5000 else 1 for side in sides]
    if max(scales) > 1 and depth < (1 if space.matrix[0] > 2 else 0.1):
        depth *= 1e3
    elif min(scales) < 1 and depth > 300:
        depth *= 1e-3
    return replace(space, fov_mm=(depth, *np.multiply(sides, scales).tolist()))


def factors(encoding: Encoding, stated: Encoding, positions: np.ndarray, warn: Warn) -> tuple[float, float]:
    """Millimetres per unit, of the fields of view in `encoding` and of the lines' `positions` (line, 3).

    `encoding` is `stated` after `in_millimetres`.
    """
    width, reach = max(encoding.recon.fov_mm[1:]), abs(positions).max()
    if any(in_millimetres(space) != space for space in (stated.encoded, stated.recon)):
        warn(f"the header's fieldOfView_mm is not in millimetres; it is read as {width:g} mm wide", "header")
        is_in_metres = min(stated.encoded.fov_mm[1:]) < 1.5
        return 1, 1e3 if is_in_metres and reach < 0.5 else 1e-3 if reach > 2000 else 1
    if PLAUSIBLE_MM[0] <= width <= PLAUSIBLE_MM[1]:
        return 1, 1
    # Centimetres look like a small animal's millimetres, unless the slices lie ten times too far apart.
    places = np.unique(positions, axis=0)
    gap = np.linalg.norm(np.diff(places, axis=0), axis=1).min(initial=np.inf)
    fits_in_cm = PLAUSIBLE_MM[0] <= 10 * width <= PLAUSIBLE_MM[1]
    if fits_in_cm and 9 < gap / (encoding.recon.fov_mm[0] or np.inf) < 21:
        warn(f"the header's fieldOfView_mm is in centimetres; it is read as {10 * width:g} mm wide", "header")
        return 10, 1
    warn(
        f"a field of view of {width:g} mm is no head's: check the unit of fieldOfView_mm",
        "geometry",
        "severe",
    )
    return 1, 1
