"""The sampling patterns of training scans."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from lggs_core.sampling import acs_mask, regular_mask

RATES = {2: 3, 3: 5, 4: 17, 5: 4, 6: 10, 7: 3, 8: 38, 10: 7, 12: 7, 16: 6}  # percent of scans


def random_mask(rng: Generator, shape: tuple[int, int], n_acs: int, is_3d: bool) -> Tensor:
    """(row, column): regular or random, 2× to 24×, sometimes with partial Fourier or a partial echo."""
    rate = int(rng.choice(list(RATES), p=np.array(list(RATES.values())) / 100))
    rate = rate * 2 if is_3d and rate <= 12 and rng.random() < 0.4 else rate
    row, column = (torch.linspace(-1, 1, n) for n in shape)
    radius = torch.hypot(row[:, None], column * is_3d)
    kind = rng.random()
    if kind < 0.15:
        density = (1.5 - radius) ** rng.uniform(0, 3)
        chance = torch.from_numpy(rng.random(shape if is_3d else (shape[0], 1)))
        mask = chance < density / density.mean() / rate
    elif is_3d and kind < 0.4:
        along_rows = int(rng.choice([n for n in range(1, rate + 1) if rate % n == 0 and rate // n <= 4]))
        mask = regular_mask(shape, along_rows, False) & regular_mask(shape[::-1], rate // along_rows, False).T
    elif is_3d and kind < 0.7:
        mask = regular_mask(shape[::-1], rate, True).T
    else:
        mask = regular_mask(shape, rate, is_3d).roll(int(rng.integers(rate)) * (rng.random() < 0.3), 0)
    if rng.random() < 0.12:  # a reduced phase resolution, or elliptical scanning
        mask = mask & (radius <= rng.uniform(0.7, 1))
    for position in (row[:, None], column):
        if rng.random() < 0.08:
            mask = mask & (position * rng.choice([-1, 1]) < rng.uniform(0.3, 0.8))
    if rate <= 6 and rng.random() < 0.12:  # the reference lines were a scan of their own
        return mask.expand(shape)
    return mask | (central_block(shape, n_acs) if is_3d else acs_mask(shape, n_acs, False))


def central_block(shape: tuple[int, ...], n_lines: int) -> Tensor:
    """(row, column). A narrow training plane keeps the share of central columns that a whole one has."""
    is_central = torch.linspace(-1, 1, shape[1]).abs() <= 1.2 * n_lines / shape[0]
    return acs_mask(shape, n_lines, False) & is_central
