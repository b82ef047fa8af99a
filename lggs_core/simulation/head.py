"""A generated head with T1-like contrast and a folded cortex of its own.

It is a function of position, so that a moved head is sampled anew rather than interpolated.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from lggs_core.geometry import Grid
from lggs_core.volume import Volume

BRAIN_MM = (64.0, 82.0, 62.0)
LESION_AT_MM = (24.0, -30.0, 0.0)
FLUID, GREY, WHITE, BONE, FAT = 0.2, 0.66, 1.0, 0.08, 1.5


@dataclass(frozen=True, kw_only=True)
class Head:
    """Centred on the isocentre, unless moved. Positions are LPS millimetres."""

    seed: int = 0
    """Another seed is another person."""

    lesion_mm: float = 0
    """The diameter of a bright lesion in the left frontal white matter."""

    turn_deg: tuple[float, float, float] = (0, 0, 0)
    shift_mm: tuple[float, float, float] = (0, 0, 0)

    def sample(self, grid: Grid) -> Volume:
        """Averaged across the thickness of each slice."""
        n = max(1, round(grid.spacing_mm[0]))
        offsets = ((np.arange(n) + 0.5) / n - 0.5)[:, None] * grid.steps_mm[0]
        points = _points(grid)
        slices = [self._intensity(self._unmoved(plane + offsets[:, None, None])).mean(0) for plane in points]
        return Volume(torch.stack(slices), grid)

    def distance_to_lesion_mm(self, grid: Grid) -> Tensor:
        """(z, y, x): from the lesion's centre."""
        return _length(self._unmoved(_points(grid)) - torch.tensor(LESION_AT_MM))

    def _unmoved(self, points: np.ndarray) -> Tensor:
        rotation = Rotation.from_rotvec(np.radians(self.turn_deg)).as_matrix()
        return torch.from_numpy((points - self.shift_mm) @ rotation).float()

    def _intensity(self, p: Tensor) -> Tensor:
        rng = np.random.default_rng(self.seed)
        depth = -_outside(p, (0, 0, 0), BRAIN_MM) + 0.8 * _waves(rng, p, 70, 6)
        # Sulci follow the zero set of a random field, down to a depth that varies.
        to_fold = torch.minimum(_waves(rng, p, 34, 24).abs() * 5.5, p[..., 0].abs())
        below_fold = (depth - 15 - 4 * _waves(rng, p, 45, 8)).clamp_min(0)
        to_fluid = torch.minimum(torch.hypot(to_fold, below_fold), depth - 1)

        mirrored = torch.cat([p[..., :1].abs() - 0.007 * p[..., 1:2] ** 2, p[..., 1:]], -1)
        image = WHITE + 0.015 * _waves(rng, p, 14, 8)
        for level, distance in (
            (0.8, _outside(mirrored, (21, 2, -3), (7, 17, 11))),  # deep nuclei
            (GREY, to_fluid - 3),
            (FLUID, to_fluid - 0.6),
            (FLUID, _outside(mirrored, (6, 2, 4), (4.5, 31, 11))),  # ventricles
            (BONE, depth + 1),
            (0.6, (depth + 4).abs() - 0.8),  # marrow
            (FAT, depth + 7),
            (0.0, depth + 11),
        ):
            image = _paint(image, level, distance)
        to_lesion = _length(p - torch.tensor(LESION_AT_MM)) - self.lesion_mm / 2
        return _paint(image, 1.45, to_lesion) if self.lesion_mm else image


def axial_grid(n_slices: int, thickness_mm: float = 3, pixel_mm: float = 1) -> Grid:
    """Slices around the isocentre that hold the head, read out from front to back."""
    steps_mm = [[0, 0, thickness_mm], [pixel_mm, 0, 0], [0, pixel_mm, 0]]
    return Grid.centred((n_slices, round(176 / pixel_mm), round(208 / pixel_mm)), steps_mm)


def _points(grid: Grid) -> np.ndarray:
    return grid.position_mm(np.moveaxis(np.indices(grid.shape), 0, -1))


def _length(vectors: Tensor) -> Tensor:
    return vectors.square().sum(-1).sqrt()


def _outside(p: Tensor, centre: tuple[float, ...], radii: tuple[float, ...]) -> Tensor:
    """About the signed distance to an ellipsoid."""
    scaled = (p - torch.tensor(centre)) / torch.tensor(radii) + 1e-6
    return (_length(scaled) - 1) * _length(scaled) / _length(scaled / torch.tensor(radii))


def _waves(rng: np.random.Generator, p: Tensor, length_mm: float, n: int) -> Tensor:
    """A random field of unit variance with one wavelength."""
    directions = torch.from_numpy(rng.normal(size=(n, 3))).float()
    k = 2 * torch.pi / length_mm * directions / _length(directions)[:, None]
    return torch.cos(p @ k.T + torch.from_numpy(rng.uniform(0, 7, n)).float()).sum(-1) * (2 / n) ** 0.5


def _paint(image: Tensor, level: float, distance_mm: Tensor) -> Tensor:
    """Fill where the distance is negative, with an edge about one pixel wide."""
    return image + (level - image) * torch.sigmoid(-distance_mm / 0.3)
