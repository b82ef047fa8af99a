"""Real brain images, and thin slabs cut from them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from lggs_core.errors import LggsError
from lggs_core.nifti import read_nifti
from lggs_core.normalisation import intensity_scale
from lggs_core.simulation.fields import blur, smooth_field
from lggs_core.training.prepared import TISSUE, PreparedFile

PADDING = (20, 20, 20, 20)


@dataclass(frozen=True)
class Slab:
    """Adjacent source planes around a chosen slice, with a foreground near one."""

    planes: Tensor
    """(plane, row, column)."""

    spacing_mm: np.ndarray
    """Between planes, rows and columns."""

    earlier: tuple[Tensor, Tensor] | None = None
    """The same planes of a real earlier exam, and ones where that does not reach."""


@dataclass(frozen=True)
class Brain:
    image: Tensor
    """(z, y, x) magnitudes in half precision, with a foreground near one."""

    spacing_mm: np.ndarray
    earlier: tuple[Tensor, Tensor] | None = None
    """A registered earlier exam like `image`, and where it reaches."""

    @classmethod
    def read(cls, path: Path) -> "Brain":
        try:
            pixels, grid, _ = read_nifti(path)
        except LggsError as error:
            raise LggsError(f"{path}: {error}") from error
        image = torch.from_numpy(pixels)
        return cls((image / intensity_scale(image[::2, ::2, ::2])).half(), grid.spacing_mm)

    @classmethod
    def from_prepared(cls, file: PreparedFile) -> "Brain":
        about, planes = file.about, range(len(file.about.odds))
        earlier = (file.planes("prior", planes), file.planes("valid", planes)) if about.has_prior else None
        return cls(file.planes("image", planes), np.array(about.spacing_mm), earlier)

    def slab(self, rng: Generator, reach_mm: float, stripped: bool) -> Slab:
        """A random slab with tissue in it, cut along any axis whose planes have fine pixels."""
        spacing = self.spacing_mm
        coarsest = int(spacing.argmax())
        axis = coarsest if spacing[coarsest] > 1.6 * spacing.min() else rng.choice(3, p=[0.6, 0.2, 0.2])
        image, spacing = self.image.movedim(axis, 0), np.r_[spacing[axis], np.delete(spacing, axis)]
        area = (image[:, ::6, ::6] > TISSUE).sum((1, 2)).numpy() ** 2.0
        offsets = torch.arange(-(reach := int(np.ceil(reach_mm / spacing[0]))), reach + 1)
        index = (rng.choice(len(image), p=area / area.sum()) + offsets).clamp(0, len(image) - 1)
        earlier = [volume.movedim(axis, 0)[index] for volume in self.earlier or ()]
        visits = torch.stack([image[index], *earlier[:1]]).float()
        if rng.random() < 0.45:
            visits = _other_contrast(rng, visits)
        visits = F.pad(visits, PADDING)
        if stripped and rng.random() < 0.75:
            visits = visits + _scalp(rng, visits[0], spacing)
        return Slab(
            visits[0], spacing, (visits[1], F.pad((~earlier[1]).float(), PADDING)) if earlier else None
        )


def thick_slices(
    planes: Tensor, step_mm: float, first_mm: Tensor, thickness_mm: float, n_slices: int
) -> Tensor:
    """(slice, row, column): adjacent box averages of `planes`, as differences of their running sum.

    The first is centred `first_mm` from the middle plane; that broadcasts to (row, column).
    """
    borders_mm = first_mm + thickness_mm * (torch.arange(n_slices + 1)[:, None, None] - 0.5)
    borders = borders_mm / step_mm + len(planes) / 2
    index = borders.floor().clamp(0, len(planes) - 1)  # the outer planes continue
    chosen = index.long().expand(-1, *planes.shape[1:])
    sums = planes.cumsum(0).gather(0, chosen) + (borders - index - 1) * planes.gather(0, chosen)
    return sums.diff(dim=0) * (step_mm / thickness_mm)


def sample(planes: Tensor, points: Tensor) -> Tensor:
    """`planes` (plane, row, column) at the pixel positions `points` (row, column, 2)."""
    grid = (2 * points / (torch.tensor(planes.shape[1:]) - 1) - 1).flip(-1)
    return F.grid_sample(planes[None], grid[None], mode="bicubic", align_corners=True)[0].clamp_min(0)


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
        pair = (2, *brain.shape)  # one pattern turns into the other from plane to plane
        first, second = 0.16 * smooth_field(rng, pair, 20) + 0.1 * smooth_field(rng, pair, 3)
        mottle = first * (z_mm / 2).cos() + second * (z_mm / 2).sin()
        scalp += brightness * (1 + mottle).clamp_min(0) * torch.sigmoid((width - (depth - at).abs()) / 0.35)
    return scalp * (depth > 0.5)
