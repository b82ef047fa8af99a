"""Receive arrays of circular loops."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from lggs_core.simulation.fields import stretch

N_KNOTS, N_SEGMENTS = 14, 10


def coil_sensitivities(
    rng: Generator, n_coils: int, shape: tuple[int, ...], z_mm: np.ndarray, field_axis: int = 0
) -> Tensor:
    """(plane, coil, row, column), by Biot-Savart, for a random head array around a 200 mm field of view.

    The planes lie at `z_mm`. The main field points along `field_axis` of (z, y, x).
    """
    knots = np.linspace(-100, 100, N_KNOTS)
    points = np.stack(np.meshgrid(z_mm, knots, knots, indexing="ij"), -1)

    angle = 2 * np.pi * (rng.uniform() + (np.arange(n_coils) + rng.normal(0, 0.15, n_coils)) / n_coils)
    outward = np.stack([0 * angle, np.sin(angle), np.cos(angle)], -1)
    along = np.array([1.0, 0, 0])
    n_rings = rng.integers(1, 4) if n_coils >= 8 else 1
    height = (np.arange(n_coils) % n_rings - (n_rings - 1) / 2) * rng.uniform(30, 70) + rng.normal(0, 10)
    centre = outward * rng.uniform(120, 165) + height[:, None] * along
    turn = np.linspace(0, 2 * np.pi, N_SEGMENTS + 1)[:, None, None]
    wire = centre + rng.uniform(30, 70) * (np.cos(turn) * np.cross(outward, along) + np.sin(turn) * along)

    offset = points[..., None, None, :] - (wire[1:] + wire[:-1]) / 2
    softened = (offset**2).sum(-1, keepdims=True) + 20**2  # the corners of the field of view meet the wires
    field = (np.cross(np.diff(wire, axis=0), offset) / softened**1.5).sum(-3)
    transverse = np.delete(field, field_axis, -1)
    # At high field the wavelength in tissue is near the head's size, so phase grows with distance.
    delay = rng.uniform(0, 0.012) * np.linalg.norm(points[..., None, :] - centre, axis=-1)
    maps = (transverse[..., 0] + 1j * transverse[..., 1]) * np.exp(1j * (delay + rng.uniform(0, 7, n_coils)))
    coarse = torch.from_numpy(maps / np.linalg.norm(maps, axis=-1).mean()).to(torch.cfloat).movedim(-1, 1)
    return torch.complex(stretch(coarse.real, shape), stretch(coarse.imag, shape))
