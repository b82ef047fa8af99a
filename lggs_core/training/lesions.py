"""Lesions that appear, vanish, grow and shrink between two visits.

A network trained on unchanged anatomy learns to erase whatever the prior lacks.
"""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from lggs_core.simulation.fields import blur, log_uniform, smooth_field

REACH = 20  # pixels from a lesion's centre to the edge of its patch


def changing_lesions(rng: Generator, now: Tensor, prior: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`now` (row, column) and `prior` (slice, row, column) with lesions, and where the two differ."""
    tissue = np.argwhere(((blur(now, 3) > 0.6) & (now > 0.5) & (now < 1.6)).numpy())
    gain = torch.ones(1 + len(prior), *(n + 2 * REACH for n in now.shape))
    for _ in range(rng.poisson(len(tissue) / 2000)):
        row, column = rng.choice(tissue)
        radius = log_uniform(rng, 1.3, 5) * (2 if rng.random() < 0.1 else 1)
        contrast = rng.uniform(0.15, 0.7) * rng.choice([-1, 1, 2], p=[0.45, 0.45, 0.1])
        size_now, size_before = ((1, 0), (0, 1), (1, rng.uniform(0.4, 1.4)), (1, 1))[
            rng.choice(4, p=[0.5, 0.25, 0.13, 0.12])
        ]
        distance = _outline(rng)
        softness = log_uniform(rng, 0.1, 0.8)
        in_slices = torch.from_numpy(rng.uniform(-0.5, 1.2, len(prior))).clamp(0, 1).float()
        in_slices[len(prior) // 2] = rng.uniform(0.7, 1)
        patch = gain[:, row : row + 2 * REACH + 1, column : column + 2 * REACH + 1]
        for part, size, strength in (
            (patch[:1], size_now, 1),
            (patch[1:], size_before, in_slices[:, None, None]),
        ):
            part *= 1 + (size > 0) * contrast * strength * torch.sigmoid(
                (size * radius - distance) / softness
            )
    gain = gain[:, REACH:-REACH, REACH:-REACH]
    changed = (gain[0] - gain[1 + len(prior) // 2]).abs() > 0.06
    return now * gain[0], prior * gain[1:], changed


def _outline(rng: Generator) -> Tensor:
    """Distances from a patch's centre, warped so that their level sets are uneven ellipses."""
    offset = torch.arange(-REACH, REACH + 1.0)
    row, column = offset[:, None] + rng.uniform(-0.5, 0.5), offset + rng.uniform(-0.5, 0.5)
    angle, stretch = rng.uniform(0, np.pi), float(np.exp(rng.normal(0, 0.2)))
    along, across = row * np.cos(angle) + column * np.sin(angle), column * np.cos(angle) - row * np.sin(angle)
    distance = torch.hypot(along * stretch, across / stretch)
    return distance * (rng.uniform(0, 0.2) * smooth_field(rng, distance.shape, 5)).exp()
