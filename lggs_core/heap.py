"""How the C library treats freed memory. Only glibc can be told; elsewhere the calls do nothing."""

import ctypes
import math
import mmap
import platform
from functools import cache

import numpy as np
import torch
from torch import Tensor

M_TOP_PAD, M_MMAP_THRESHOLD = -2, -3


@cache
def reuse_freed_memory() -> None:
    """Else each layer's features go back to the system, and faulting them in again can double the time."""
    if libc := _glibc():
        libc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it allows
        libc.mallopt(M_TOP_PAD, 64 * 2**20)  # a whole heap of a thread


def return_freed_memory() -> None:
    if libc := _glibc():
        libc.malloc_trim(0)


def off_heap(*shape: int) -> Tensor:
    """Complex zeros in pages of their own. Freed heap blocks stay with the process, and add to its peak."""
    pages = mmap.mmap(-1, max(1, 8 * math.prod(shape)), mmap.MAP_PRIVATE)
    return torch.from_numpy(np.ndarray(shape, np.complex64, pages))


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
