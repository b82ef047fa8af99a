"""How the C library treats freed memory. Only glibc has these calls; elsewhere they do nothing."""

import ctypes
import platform
from functools import cache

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


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
