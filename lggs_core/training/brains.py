"""Real single-visit brain images, and thin slabs cut from them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor

from lggs_core.errors import LggsError
from lggs_core.geometry import Grid
from lggs_core.nifti import read_nifti
from lggs_core.normalisation import intensity_scale
from lggs_core.simulation.fields import blur, smooth_field


@dataclass(frozen=True)
class Slab:
    """Adjacent source planes around a chosen slice, with a foreground near one."""

    planes: Tensor
    """(plane, row, column)."""

    z_mm: Tensor
    """(plane,): their distances from the middle one."""

    spacing_mm: np.ndarray
    """Between planes, rows and columns."""


@dataclass(frozen=True)
class Brain:
    image: Tensor
    """(z, y, x) magnitudes in half precision, with a foreground near one."""

    grid: Grid

    @classmethod
    def read(cls, path: Path) -> "Brain":
        try:
            pixels, grid, _ = read_nifti(path)
        except LggsError as error:
            raise LggsError(f"{path}: {error}") from error
        image = torch.from_numpy(pixels)
        return cls((image / intensity_scale(image[::2, ::2, ::2])).half(), grid)

    def slab(self, rng: Generator, reach_mm: float, stripped: bool) -> Slab:
        """A random slab with tissue in it, cut along any axis whose planes have fine pixels."""
        spacing = self.grid.spacing_mm
        coarsest = int(spacing.argmax())
        axis = coarsest if spacing[coarsest] > 1.6 * spacing.min() else rng.choice(3, p=[0.6, 0.2, 0.2])
        image, spacing = self.image.movedim(axis, 0), np.r_[spacing[axis], np.delete(spacing, axis)]
        area = (image[:, ::6, ::6] > 0.4).sum((1, 2)).numpy() ** 2.0
        offsets = torch.arange(-(reach := int(np.ceil(reach_mm / spacing[0]))), reach + 1)
        planes = image[
            (rng.choice(len(image), p=area / area.sum()) + offsets).clamp(0, len(image) - 1)
        ].float()
        if rng.random() < 0.45:
            planes = _other_contrast(rng, planes)
        planes = torch.nn.functional.pad(planes, (20, 20, 20, 20))
        if stripped and rng.random() < 0.75:
            planes = planes + _scalp(rng, planes, spacing)
        return Slab(planes, offsets * float(spacing[0]), spacing)


def _other_contrast(rng: Generator, planes: Tensor) -> Tensor:
    """Remap intensities, so that fluid can be bright and grey matter brighter than white."""
    levels = [0, 0.08, 0.25, 0.5, 0.75, 1.05, 1.6, 4]
    fluid, grey, white = (
        (rng.uniform(1.6, 3), rng.uniform(1.0, 1.4), rng.uniform(0.65, 0.9)),  # like T2
        (rng.uniform(0.1, 0.3), rng.uniform(1.05, 1.3), rng.uniform(0.8, 1)),  # like FLAIR
        (rng.uniform(0.3, 0.7), rng.uniform(0.8, 0.95), rng.uniform(1, 1.1)),  # like spin-echo T1
    )[rng.integers(3)]
    fat = rng.uniform(1, 3.5)
    values = [0, 0.08, fluid, (fluid + grey) / 2, grey, white, fat, 1.5 * fat]
    remapped = torch.from_numpy(np.interp(planes.numpy(), levels, values)).float()
    return blur(remapped, rng.uniform(0.3, 0.6))  # a steep map sharpens noise


def _scalp(rng: Generator, planes: Tensor, spacing_mm: np.ndarray) -> Tensor:
    """Marrow and subcutaneous fat around a skull-stripped brain."""
    brain = ndimage.binary_fill_holes(blur((planes[len(planes) // 2] > 0.05).float(), 4) > 0.25)
    depth = blur(torch.from_numpy(ndimage.distance_transform_edt(~brain, spacing_mm[1:])).float(), 2)
    z_mm = (torch.arange(len(planes)) - len(planes) // 2)[:, None, None] * spacing_mm[0]
    depth = depth + (depth > 0) * (0.6 * smooth_field(rng, depth.shape, 25) + rng.normal(0, 0.4) * z_mm)
    scalp = torch.zeros_like(planes)
    for at, width, brightness in (
        (rng.uniform(2, 4), rng.uniform(0.6, 1.5), rng.uniform(0, 1.5)),
        (rng.uniform(7, 10), rng.uniform(1, 3), rng.uniform(0.7, 3.5)),
    ):
        mottle = 0.25 * smooth_field(rng, depth.shape, 20) + 0.15 * smooth_field(rng, depth.shape, 3)
        scalp += brightness * (1 + mottle).clamp_min(0) * torch.sigmoid((width - (depth - at).abs()) / 0.35)
    return scalp * (depth > 0.5)
