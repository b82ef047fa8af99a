"""How large a scan may be. The limits lie above real scans, and are checked before anything is allocated."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from lggs_core.errors import LggsError

if TYPE_CHECKING:
    from gadgets.header import Header

MAX_MATRIX = (1024, 4096, 8192)
"""Along (z, y, x), oversampling included."""

MAX_VOXELS = 2**29
MAX_COILS = 256
MEMORY_LIMIT_GB = 32.0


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


def check_memory(n_bytes: int, limit_gb: float, gadget: str) -> None:
    if n_bytes > limit_gb * 1e9:
        raise LggsError(
            f"the scan needs more than the limit of {limit_gb:g} GB: raise {gadget}.memory_limit_gb"
        )
