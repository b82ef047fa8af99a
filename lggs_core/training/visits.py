"""Two visits simulated from one slab: a slice now, and the registered slices of an earlier exam.

They differ as real visits do: in slice positions, residual motion, deformation, shading, contrast,
resolution, phase, texture and lesions. A guide that matched too well would teach the network to copy it.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from lggs_core.espirit import low_resolution
from lggs_core.fourier import fft, resize
from lggs_core.normalisation import intensity_scale
from lggs_core.simulation.fields import blur, complex_noise, log_uniform, normal, smooth_field
from lggs_core.training.brains import Brain, Slab
from lggs_core.training.lesions import changing_lesions


class Visits(NamedTuple):
    now: Tensor
    """(row, column), complex."""

    prior: Tensor
    """(slice, row, column), complex, centred on the slice of `now`."""

    valid: Tensor
    """(slice, row, column), bool: where the prior reaches."""

    changed: Tensor
    """(row, column), bool: lesions that differ between the visits."""


def simulate_visits(
    rng: Generator, brain: Brain, stripped: bool, shape: tuple[int, int], n_slices: int
) -> Visits:
    thickness = float(rng.choice([1, 2, 3, 4], p=[0.2, 0.1, 0.6, 0.1]))
    thickness = max(thickness, brain.grid.spacing_mm.max() * (brain.grid.spacing_mm.max() > 2))
    slab = brain.slab(rng, thickness * (n_slices // 2 + 1.2), stripped)
    points = _field_of_view(rng, slab, shape)
    edge = _rounded_edge(shape)

    now = _sample(_thick_slices(slab, torch.zeros(1, 1, 1), thickness), points)[0] * edge
    prior = _sample(_earlier_slices(rng, slab, thickness, n_slices), _moved(rng, slab, points)) * edge
    scale = max(intensity_scale(now), 0.2)
    now, prior = now / scale, (prior / scale) ** rng.uniform(0.88, 1.12)
    now, prior, changed = changing_lesions(rng, now, prior)
    now = _with_texture(rng, now)
    prior = _with_texture(
        rng, blur(prior, (rng.uniform(0.2, 0.8) + 0.7 * (rng.random() < 0.1), rng.uniform(0.2, 0.8)))
    )
    prior = prior * (log_uniform(rng, 0.02, 0.2) * smooth_field(rng, shape, 110) + rng.normal(0, 0.06)).exp()

    # Fat, vessels and iron give a phase that repeats between visits; flow and shimming one that does not.
    roughness = log_uniform(rng, 0.02, 0.8) * (rng.random() < 0.6)
    tissue, fine = rng.normal(0, 0.6), smooth_field(rng, shape, rng.uniform(4, 20)) * rng.uniform(0, 0.7)

    def with_phase(image: Tensor) -> Tensor:
        shim = rng.uniform(0, 1) * (1 + 3 * roughness) * smooth_field(rng, shape, rng.uniform(45, 110))
        local = tissue * image.clamp_max(2) + fine + 0.3 * smooth_field(rng, shape, 12)
        return torch.polar(image, shim + roughness * local)

    now, prior = with_phase(now), with_phase(prior)
    prior = (
        prior * low_resolution(resize(fft(prior), (32, min(32, shape[1]))), shape).sgn().conj()
    )  # as stored
    prior = prior + log_uniform(rng, 0.004, 0.05) * complex_noise(rng, *prior.shape)
    if rng.random() < 0.25:  # imported from DICOM
        prior = prior.abs().to(torch.cfloat)
    if rng.random() < 0.02:  # misregistered beyond use
        prior = prior.flip(-2)
    return Visits(now, prior, _coverage(rng, prior.shape), changed)


def _thick_slices(slab: Slab, centre_mm: Tensor, thickness_mm: float) -> Tensor:
    """(slice, row, column): box averages of the slab around `centre_mm`, which broadcasts to that shape."""
    step = float(slab.spacing_mm[0])
    distance = (slab.z_mm[:, None, None, None] - centre_mm).abs()
    weights = ((thickness_mm + step) / 2 - distance).clamp(0, min(step, thickness_mm)) + 1e-6
    return (weights * slab.planes[:, None]).sum(0) / weights.sum(0)


def _earlier_slices(rng: Generator, slab: Slab, thickness_mm: float, n_slices: int) -> Tensor:
    """Slices acquired on a tilted grid of their own, then interpolated onto today's."""
    rows, columns = slab.planes.shape[1:]
    tilt = rng.normal(0, 0.06, 2) * slab.spacing_mm[1:] / thickness_mm
    between = (rng.uniform() + tilt[0] * torch.arange(rows)[:, None] + tilt[1] * torch.arange(columns)) % 1
    error_mm = rng.normal(0, 0.25) + log_uniform(rng, 0.05, 0.6) * smooth_field(rng, (rows, columns), 60)
    index = torch.arange(n_slices + 1)[:, None, None] - n_slices // 2 - between
    acquired = _thick_slices(slab, index * thickness_mm + error_mm, thickness_mm)
    return torch.lerp(acquired[:-1], acquired[1:], between)


def _field_of_view(rng: Generator, slab: Slab, shape: tuple[int, int]) -> Tensor:
    """(row, column, 2): the source pixel under each pixel of a turned, often mirrored view of the head."""
    angle = rng.normal(0, 0.15) + np.pi / 2 * rng.integers(4)
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) * rng.choice(
        [-1, 1], (2, 1)
    )
    tissue = np.argwhere(slab.planes[len(slab.planes) // 2, ::3, ::3].numpy() > 0.3) * 3
    corners = np.array([[0, 0], slab.planes.shape[1:]])
    extent = (tissue if len(tissue) > 9 else corners) * slab.spacing_mm[1:] @ axes.T
    low, high = np.percentile(extent, [0.2, 99.8], axis=0)
    zoom = rng.uniform(*((0.5, 0.72), (0.72, 0.96), (1, 1.45))[rng.choice(3, p=[0.12, 0.68, 0.2])])
    pixel_mm = float(np.clip((high - low)[0] / zoom / shape[0], 0.55, 1.4))
    slack = np.maximum(high - low - pixel_mm * np.array(shape), 8)
    centre = (low + high) / 2 + slack * rng.uniform(-0.5, 0.5, 2)
    offsets = (np.moveaxis(np.indices(shape), 0, -1) - np.array(shape) / 2) * pixel_mm
    return torch.from_numpy((centre + offsets) @ axes / slab.spacing_mm[1:]).float()


def _moved(rng: Generator, slab: Slab, points: Tensor) -> Tensor:
    """`points` after what registration leaves: a small shift, and smooth and local deformation."""
    size_mm = log_uniform(rng, 0.08, 0.6) * (3 if rng.random() < 0.1 else 1)
    shape = (2, *points.shape[:2])
    field = (
        0.5 * normal(rng, 2, 1, 1) + 0.7 * smooth_field(rng, shape, 90) + 0.5 * smooth_field(rng, shape, 16)
    )
    return points + size_mm * field.movedim(0, -1) / torch.from_numpy(slab.spacing_mm[1:]).float()


def _sample(planes: Tensor, points: Tensor) -> Tensor:
    grid = (2 * points / (torch.tensor(planes.shape[1:]) - 1) - 1).flip(-1)
    return F.grid_sample(planes[None], grid[None], mode="bicubic", align_corners=True)[0].clamp_min(0)


def _rounded_edge(shape: tuple[int, int]) -> Tensor:
    """Fades out what a close view cuts off, since no real head wraps round with a hard edge."""
    row, column = (torch.linspace(-1, 1, n).abs() for n in shape)
    return ((0.99 - (row[:, None] ** 6 + column**6) ** (1 / 6)) / 0.04).clamp(0, 1)


def _with_texture(rng: Generator, image: Tensor) -> Tensor:
    """Fine detail that belongs to this visit alone."""
    grain = blur(normal(rng, *image.shape), rng.uniform(0.3, 1))
    mottle = rng.uniform(0, 0.025) * smooth_field(rng, image.shape, rng.uniform(3, 8))
    return (image * (1 + mottle) + log_uniform(rng, 0.004, 0.04) * grain / grain.std() * (image > 0.03)).abs()


def _coverage(rng: Generator, shape: tuple[int, ...]) -> Tensor:
    """Mostly whole; sometimes the prior ends across the slice, or at the slice before or after."""
    valid = torch.ones(shape, dtype=torch.bool)
    if rng.random() < 0.06:
        z, y, x = (torch.linspace(-1, 1, n) for n in shape)
        slope = rng.normal(size=3)
        valid = slope[0] * z[:, None, None] + slope[1] * y[:, None] + slope[2] * x > rng.normal(-0.3, 0.5)
    for side in (slice(0, shape[0] // 2), slice(shape[0] // 2 + 1, None)):
        valid[side] &= rng.random() > 0.1
    return valid
