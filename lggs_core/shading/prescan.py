"""The gain from a prescan, in which the body coil and the array saw the same head.

An image is ρ‖W s‖, with sensitivities s and whitening W. The prescan has a = ρ′s from the array and b = ρ′β
from the nearly even body coil, so the gain ‖b‖ / ‖W a‖ gives ρ‖β‖, whatever the contrasts ρ and ρ′ are.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lggs_core.errors import LggsError
from lggs_core.fourier import fft, hann, ifft, resize
from lggs_core.geometry import Grid
from lggs_core.kspace import KSpace
from lggs_core.sampling import calibration_shape, is_fully_sampled
from lggs_core.shading.gain import fit_gain, reach, sample, tissue_level
from lggs_core.volume import Volume

FINEST_MM = 10.0
TISSUE = 0.25
"""Of `tissue_level`. What is darker counts as air."""

LEAST_COVERED = 0.95
MOST_UNEXPLAINED = 0.1
"""Of how the coils' shares of the signal vary over the head. A shift of 15 to 20 mm leaves about as much."""

TIE = 0.02
"""A mirror image must explain this much more to overrule the header."""

N_POINTS = 2000


@dataclass(frozen=True, eq=False)
class CoilImages:
    data: Tensor
    """(coil, z, y, x), complex and coarse."""

    grid: Grid

    @classmethod
    def of(cls, kspace: KSpace, grid: Grid, is_3d: bool) -> Self:
        """From the centre of k-space, without aliasing. A 2D scan keeps its slices."""
        shape = np.minimum(grid.shape, np.ceil(grid.spacing_mm * grid.shape / FINEST_MM)).astype(int)
        in_plane = slice(0, 2) if is_3d else slice(1, 3)
        if not is_fully_sampled(kspace.mask):
            shape[in_plane] = np.maximum(1, calibration_shape(kspace.mask, tuple(shape[in_plane].tolist())))
        block = kspace.central(tuple(shape[in_plane].tolist()))
        block = fft(block.movedim(0, -1), (-1,)) if is_3d else block.transpose(0, 1)
        shape[0], axes = block.shape[1], (1, 2, 3) if is_3d else (2, 3)
        block = resize(block, tuple(shape.tolist()))
        for axis in axes:  # a milder taper than Hann's, which would carry the scalp's ratio far inwards
            n = block.shape[axis]
            block = (block.movedim(axis, -1) * hann(n, n + 2) ** 0.25).movedim(-1, axis)
        steps_mm = grid.steps_mm * np.divide(grid.shape, shape)[:, None]
        return cls(ifft(block, axes), Grid.centred(tuple(shape), steps_mm, grid.centre_mm))

    @property
    def magnitude(self) -> Tensor:
        """(z, y, x): the root sum of squares."""
        return self.data.abs().square().sum(0).sqrt()

    def in_tissue(self) -> tuple[np.ndarray, Tensor]:
        """Some LPS points (point, 3) all over the tissue, and the coils' magnitudes (coil, point) there."""
        magnitude = self.magnitude
        voxels = (magnitude > TISSUE * tissue_level(magnitude)).nonzero()
        voxels = voxels[np.random.default_rng(0).permutation(len(voxels))[:N_POINTS]]
        return self.grid.position_mm(voxels.numpy()), self.data[(slice(None), *voxels.T)].abs()


@dataclass(frozen=True, eq=False)
class Prescan:
    array: Tensor
    """(coil, z, y, x), complex."""

    body: Tensor
    """(z, y, x): the magnitude."""

    grid: Grid

    def gain(self, scan: CoilImages) -> Volume:
        """It is one in the median of the `scan`'s tissue, so that the image keeps its scale."""
        body, array = self.body / tissue_level(self.body), CoilImages(self.array, self.grid).magnitude
        log_ratio = (body.clamp_min(1e-6) / (array / array.max()).clamp_min(1e-6)).log()
        log_ratio -= sample(log_ratio[None], self.grid, scan.in_tissue()[0]).median()
        weights = (body > TISSUE) * body.clamp_max(1) ** 2  # at the rim, the ratio is that of further in
        return fit_gain(Volume(log_ratio, self.grid), weights)

    def mix_coils(self, matrix: Tensor) -> Self:
        """Apply a (coil, coil) matrix to the array."""
        return replace(self, array=torch.tensordot(matrix.to(self.array.dtype), self.array, 1))

    def facing(self, scan: CoilImages) -> Self:
        """Mirrored along the axes that make it fit the `scan` best, since sequences differ in their signs."""
        grid, tissue = self.grid, scan.in_tissue()
        coils = self.array.abs()

        def mirrored(signs: tuple[int, ...]) -> Grid:
            return Grid.centred(grid.shape, grid.steps_mm * np.array(signs)[:, None], grid.centre_mm)

        def misfit(signs: tuple[int, ...]) -> float:
            return _unexplained(coils, mirrored(signs), *tissue) + TIE * (-1 in signs)

        return replace(self, grid=mirrored(min(product((1, -1), repeat=3), key=misfit)))

    def check(self, scan: CoilImages) -> None:
        """Headers can be wrong, so the data must agree on where the head is, and where each coil sees it."""
        points_mm, coils = scan.in_tissue()
        has_signal = sample(self.body[None], self.grid, points_mm)[0] > TISSUE / 2 * tissue_level(self.body)
        margin = FINEST_MM / (self.grid.spacing_mm * self.grid.shape)
        covered = np.mean((abs(reach(self.grid, points_mm)) <= 1 + margin).all(1) & has_signal.numpy())
        if not covered >= LEAST_COVERED:
            raise LggsError(f"shows only {covered:.0%} of the head in this scan")
        if not _unexplained(self.array.abs(), self.grid, points_mm, coils) <= MOST_UNEXPLAINED:
            raise LggsError("does not see the coils where this scan does")


def _unexplained(coils: Tensor, grid: Grid, points_mm: np.ndarray, seen: Tensor) -> float:
    """What magnitudes (coil, z, y, x) leave of the variance of the coils' shares in `seen` (coil, point).

    Shares are free of the contrast, and magnitudes of the Fourier sign.
    """
    ours, theirs = (F.normalize(each, dim=0, eps=1e-30) for each in (sample(coils, grid, points_mm), seen))
    variance = theirs.var(1, correction=0).sum() + 1e-3  # a single coil's share never varies
    return float((ours - theirs).square().sum(0).mean() / variance)
