"""Blocks whose memory really goes when they do."""

import math
import mmap

import numpy as np
import torch
from torch import Tensor


def off_heap(*shape: int) -> Tensor:
    """Complex zeros in pages of their own. Freed heap blocks stay with the process, and add to its peak."""
    pages = mmap.mmap(-1, max(1, 8 * math.prod(shape)), mmap.MAP_PRIVATE)
    return torch.from_numpy(np.ndarray(shape, np.complex64, pages))
