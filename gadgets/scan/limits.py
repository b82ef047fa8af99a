"""How large a scan may be. The limits lie above real scans, and are checked before anything is allocated."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING

from lggs_core.errors import LggsError

if TYPE_CHECKING:
    from gadgets.scan.header import Header

MAX_MATRIX = (1024, 4096, 8192)
"""Along (z, y, x), oversampling included."""

MAX_VOXELS = 2**29
MAX_COILS = 256
BODY_CHANNELS = 2
MEMORY_LIMIT_GB = 32.0

MAX_VOXELS_PER_SAMPLE = 512
"""Sixteenfold acceleration with the most interpolation that scanners offer gives about half of this."""


def check_header(header: Header) -> None:
    check_coils(header.n_coils or 0)
    for encoding in header.encodings:
        n_slices = encoding.limits["slice"].maximum + 1 if "slice" in encoding.limits else 1
        check_matrix(encoding.encoded.matrix, n_slices, "encodedSpace.matrixSize")
        check_matrix(encoding.recon.matrix, n_slices, "reconSpace.matrixSize")


def check_matrix(matrix: tuple[int, ...], n_slices: int, name: str) -> None:
    for axis, size, limit in zip("zyx", matrix, MAX_MATRIX, strict=True):
        if not 0 <= size <= limit:
            raise LggsError(f"{name}.{axis} is {size}, outside the limits of 1 to {limit}")
    n_voxels = max(matrix[0], n_slices) * math.prod(matrix[1:])
    if n_voxels > MAX_VOXELS:
        raise LggsError(f"{name} makes a volume of {n_voxels:,} voxels, above the limit of {MAX_VOXELS:,}")


def check_coils(n_coils: int) -> None:
    if n_coils > MAX_COILS:
        raise LggsError(f"the scan has {n_coils} coils (receiver channels), above the limit of {MAX_COILS}")


def check_images(encoded: list[tuple[int, ...]], recon: list[tuple[int, ...]], n_samples: int) -> None:
    """Refuse volumes of these shapes if `n_samples` per coil are far too few for them."""
    n_voxels = sum(map(math.prod, (*encoded, *recon)))
    if n_voxels > max(2**21, MAX_VOXELS_PER_SAMPLE * n_samples):
        raise LggsError(
            f"the header's encodedSpace.matrixSize and reconSpace.matrixSize make {n_voxels:,} voxels "
            f"out of only {n_samples:,} samples"
        )


def image_bytes(
    encoded: list[tuple[int, ...]], recon: list[tuple[int, ...]], n_coils: int, is_3d: bool
) -> int:
    """About what the later steps need for volumes of these shapes (z, y, x), besides their samples.

    One volume at a time has masks, a guide and images on the encoded grid, and one plane of it is in the
    solver. The finished images are all kept, for the store and the output file.
    """
    plane = max(math.prod(shape[:2] if is_3d else shape[1:]) for shape in encoded)
    return 64 * max(map(math.prod, encoded)) + plane * (4096 + 64 * n_coils) + 32 * sum(map(math.prod, recon))


def machine_gb() -> float:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9


def check_memory(n_bytes: int, limit_gb: float, gadget: str) -> None:
    if n_bytes > machine_gb() * 1e9:
        raise LggsError(f"the scan needs more than this machine's {machine_gb():.0f} GB of memory")
    if n_bytes > limit_gb * 1e9:
        raise LggsError(
            f"the scan needs more than the limit of {limit_gb:g} GB: raise {gadget}.memory_limit_gb"
        )
