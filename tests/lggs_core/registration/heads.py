"""Analytic heads, which can be sampled on any grid and in any pose without interpolation."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from lggs_core.fourier import hann, low_pass
from lggs_core.geometry import Grid
from lggs_core.volume import LowResImage, Volume

STILL = np.eye(4)
MIRROR = np.diag([-1.0, 1, 1, 1])


def axial(shape=(36, 72, 84), spacing_mm=(4, 2.4, 2.4), centre_mm=(0, 0, 0)):
    directions = np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0]])
    return Grid.centred(shape, directions * np.array(spacing_mm)[:, None], centre_mm)


def motion(turn_deg=(0, 0, 0), shift_mm=(0, 0, 0)):
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_rotvec(turn_deg, degrees=True).as_matrix()
    transform[:3, 3] = shift_mm
    return transform


def positions(grid, transform=STILL):
    """(z, y, x, 3): where `transform` takes each voxel."""
    points = grid.position_mm(np.moveaxis(np.indices(grid.shape), 0, -1))
    return torch.from_numpy(points @ transform[:3, :3].T + transform[:3, 3]).float()


def folds(points, person):
    rng = np.random.default_rng(person)
    directions = rng.standard_normal((24, 3))
    waves = directions / np.linalg.norm(directions, axis=1, keepdims=True) * rng.uniform(0.15, 0.55, (24, 1))
    phases = points @ torch.from_numpy(waves.T).float() + torch.from_numpy(rng.uniform(0, 7, 24)).float()
    return phases.cos().sum(-1) / 12**0.5


def unwarping(points, in_plane=False):
    """(..., 3): the third harmonics of three gradient coils, about an isocentre that is not the head's."""
    arms = (points - torch.tensor([10, -15, 20])) / 100
    zz, rr = arms[..., 2] ** 2, arms[..., :2].square().sum(-1)
    return arms * torch.stack(
        [-10 * (zz - rr / 4), -14 * (zz - rr / 4), 3 * (zz - 1.5 * rr) * (not in_plane)], -1
    )


def head(grid, transform=STILL, *, person=0, contrast=0.2, symmetry=0.0, seed=0, warp=None):
    """Everyone has the same scalp and ventricles, and folds of their own; each visit its own shading."""
    points = positions(grid, transform)
    points = points + warp(points) if warp else points
    radius = (points / torch.tensor([70, 88, 62])).norm(dim=-1)
    ventricles = torch.sigmoid(6 * (1 - (points / torch.tensor([12, 28, 10])).norm(dim=-1)))
    pattern = (1 - symmetry) ** 0.5 * folds(points, person)
    if symmetry:
        pattern += symmetry**0.5 * folds(torch.cat([points[..., :1].abs(), points[..., 1:]], -1), 99)
    brain = torch.sigmoid(50 * (0.9 - radius)) * (1 + contrast * pattern) * (1 - 0.7 * ventricles)
    scalp = 1.6 * torch.exp(-(((radius - 1) / 0.045) ** 2))
    generator = torch.Generator().manual_seed(seed)
    gain = torch.exp(points @ (torch.randn(3, generator=generator) / 300)) * torch.exp(0.01j * points[..., 0])
    noise = 0.02 * torch.randn(grid.shape, dtype=torch.complex64, generator=generator)
    return Volume((brain + scalp) * gain + noise, grid)


def low_res(volume, n_acs=24, is_3d=False):
    nz, ny, nx = volume.grid.shape
    window = hann(nz, n_acs) if is_3d else torch.ones(nz), hann(ny, n_acs), torch.ones(nx)
    band = low_pass(volume.data, tuple((weights > 0).float() for weights in window))
    return LowResImage(Volume(low_pass(band.abs(), window).abs(), volume.grid), window)


def reoriented(volume, order=(2, 0, 1), flipped=0):
    """The same voxels in the same places, stored in another axis order and with one axis reversed."""
    data, affine = volume.data.permute(order).flip(flipped), volume.grid.affine[:, [*order, 3]]
    affine[:, 3] += (data.shape[flipped] - 1) * affine[:, flipped]
    affine[:, flipped] *= -1
    return Volume(data, Grid(tuple(data.shape), affine))


def miss(found, truth, grid):
    """Degrees, and millimetres at the grid's centre."""
    turn = Rotation.from_matrix(found[:3, :3] @ truth[:3, :3].T)
    return np.degrees(turn.magnitude()), np.linalg.norm((found - truth) @ [*grid.centre_mm, 1])
