"""The phase of a simulated head. Networks trained on nearly real images lean on that; real scans are not.

Fat, tissue, air and veins give a phase that repeats from visit to visit; flow and shimming one that does not.
"""

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor

from lggs_core.simulation.fields import blur, log_uniform, smooth_field

SMOOTH_SHARE = 0.18
"""Of scans, whose echo refocuses all but a smooth phase."""


class Phase:
    """Of one head (row, column) under one protocol, in radians."""

    def __init__(self, rng: Generator, anatomy: Tensor) -> None:
        is_smooth = rng.random() < SMOOTH_SHARE
        self._roughness = 0 if is_smooth else log_uniform(rng, 0.25, 1.7)  # it grows with the echo time
        head = ndimage.binary_fill_holes(blur((anatomy > 0.15).float(), 1.5) > 0.3)
        depth = torch.from_numpy(ndimage.distance_transform_edt(head)).float()
        self._by_intensity = rng.normal(0, 0.6)
        grain = rng.uniform(0, 0.35) * smooth_field(rng, anatomy.shape, log_uniform(rng, 3, 20))
        self._lasting = self._roughness * (grain + _beside_air(rng, anatomy, depth) + _vessels(rng, anatomy))
        if not is_smooth and rng.random() < 0.8:
            self._lasting += np.clip(rng.normal(0, 1.3), -np.pi, np.pi) * _scalp_fat(rng, anatomy, depth)

    def applied_to(self, rng: Generator, image: Tensor) -> Tensor:
        """One visit's magnitudes (..., row, column), as a complex image."""
        shape = image.shape[-2:]
        shim = rng.uniform(0, 1) * (1 + 2 * self._roughness) * smooth_field(rng, shape, rng.uniform(45, 110))
        passing = rng.uniform(0, 0.3) * (smooth_field(rng, shape, 12) + _vessels(rng, image))
        local = self._roughness * (self._by_intensity * image.clamp_max(2) + passing)
        return torch.polar(image, shim + rng.normal(1, 0.06) * self._lasting + local)


def _scalp_fat(rng: Generator, anatomy: Tensor, depth: Tensor) -> Tensor:
    """0 to 1: what is bright near the head's surface. In a gradient echo it has a phase of its own."""
    is_bright = torch.sigmoid((anatomy - rng.uniform(0.2, 1.3)) / rng.uniform(0.08, 0.3))
    return torch.sigmoid((rng.uniform(6, 18) - depth) / rng.uniform(0.7, 3)) * is_bright


def _beside_air(rng: Generator, anatomy: Tensor, depth: Tensor) -> Tensor:
    """The field of a dipole, summed over the air, the bone and the sinuses, which give no signal."""
    is_dark = torch.sigmoid((rng.uniform(0.1, 0.35) - anatomy) / 0.05)
    source = is_dark * torch.sigmoid((rng.uniform(10, 40) - depth) / 4)
    source *= (1 + rng.uniform(0, 1) * smooth_field(rng, anatomy.shape, 25)).clamp_min(0)
    row, column = torch.meshgrid(*map(torch.fft.fftfreq, anatomy.shape), indexing="ij")
    # Sources reach only so far through the slice, which sets the frequency along its normal.
    wave = torch.stack([torch.full_like(row, log_uniform(rng, 0.01, 0.08)), row, column], -1)
    main_field = torch.tensor(rng.normal(0, 0.2, 3) + np.eye(3)[rng.choice(3, p=[0.6, 0.2, 0.2])]).float()
    dipole = 1 / 3 - torch.cosine_similarity(wave, main_field, dim=-1).square()
    return rng.normal(0, 2.5) * torch.fft.ifft2(dipole * torch.fft.fft2(source)).real


def _vessels(rng: Generator, anatomy: Tensor) -> Tensor:
    """Thin lines and dots of either sign, where a random field crosses zero or peaks."""
    course, where, sign, dots = (smooth_field(rng, anatomy.shape[-2:], cell) for cell in (22, 18, 30, 2.5))
    lines = torch.exp(-((course / 0.06) ** 2)) * torch.sigmoid(4 * (where - 1))
    return rng.uniform(0, 2) * sign * (lines + torch.sigmoid(8 * (dots - 2.3)))
