"""How an earlier exam differs from today's, once it is registered.

A guide that matched too well would teach the network to copy it.
"""

import torch
from numpy.random import Generator
from torch import Tensor

from lggs_core.espirit import CALIBRATION_SIZE, low_resolution
from lggs_core.fourier import fft, ifft, resize
from lggs_core.simulation.fields import blur, complex_noise, log_uniform, normal, smooth_field
from lggs_core.training.brains import Slab, sample, thick_slices
from lggs_core.training.masks import random_mask


def earlier_anatomy(
    rng: Generator, slab: Slab, points: Tensor, now: Tensor, thickness_mm: float, n_slices: int
) -> Tensor:
    """(slice, row, column): the head under `points` (row, column, 2) before it moved and became `now`."""
    moved = points + _motion(rng, slab, points.shape[:2])
    if rng.random() < 0.3:
        moved = moved + _atrophy(rng, now, points)
    return sample(_other_slices(rng, slab, thickness_mm, n_slices), moved)


def in_another_scan(rng: Generator, prior: Tensor) -> Tensor:
    """Magnitudes (slice, row, column) with a contrast, resolution, texture and shading of their own."""
    widths = (rng.uniform(0.2, 0.8) + 0.7 * (rng.random() < 0.1), rng.uniform(0.2, 0.8))
    prior = with_texture(rng, blur(prior ** rng.uniform(0.88, 1.12), widths))
    shading = log_uniform(rng, 0.02, 0.2) * smooth_field(rng, prior.shape[1:], 110) + rng.normal(0, 0.06)
    return prior * shading.exp()


def with_texture(rng: Generator, image: Tensor) -> Tensor:
    """Fine detail that belongs to this visit alone."""
    grain = blur(normal(rng, *image.shape), rng.uniform(0.3, 1))
    mottle = rng.uniform(0, 0.025) * smooth_field(rng, image.shape, rng.uniform(3, 8))
    return (image * (1 + mottle) + log_uniform(rng, 0.004, 0.06) * grain / grain.std() * (image > 0.03)).abs()


def as_reconstructed(rng: Generator, prior: Tensor) -> Tensor:
    """Complex (slice, row, column) as a full scan gives it: with noise, and without its smooth phase."""
    centre = resize(fft(prior), (CALIBRATION_SIZE, CALIBRATION_SIZE))
    prior = prior * low_resolution(centre, prior.shape[1:]).sgn().conj()
    return prior + log_uniform(rng, 0.004, 0.05) * complex_noise(rng, *prior.shape)


def as_found(rng: Generator, prior: Tensor, valid: Tensor, is_3d: bool) -> tuple[Tensor, Tensor]:
    """What a store may hold in place of a whole, complex and fully sampled exam, and where it reaches."""
    if rng.random() < 0.2:
        prior = _accelerated(rng, prior, is_3d)
    if rng.random() < 0.25:  # imported from DICOM
        prior = prior.abs().to(torch.cfloat)
    if rng.random() < 0.02:  # misregistered beyond use
        prior = prior.flip(-2)
    return prior, valid & _coverage(rng, prior.shape)


def _other_slices(rng: Generator, slab: Slab, thickness_mm: float, n_slices: int) -> Tensor:
    """Slices acquired on a tilted grid of their own, then interpolated onto today's."""
    rows, columns = slab.planes.shape[1:]
    tilt = rng.normal(0, 0.06, 2) * slab.spacing_mm[1:] / thickness_mm
    between = (rng.uniform() + tilt[0] * torch.arange(rows)[:, None] + tilt[1] * torch.arange(columns)) % 1
    error_mm = rng.normal(0, 0.25) + log_uniform(rng, 0.05, 0.6) * smooth_field(rng, (rows, columns), 60)
    first_mm = error_mm - (n_slices // 2 + 1 + between) * thickness_mm
    acquired = thick_slices(slab.planes, slab.spacing_mm[0], first_mm, thickness_mm, n_slices + 3)
    a, b, c, d = (acquired[i : i + n_slices] for i in range(4))
    curvature = torch.lerp(a - 2 * b + c, b - 2 * c + d, between)  # cubic: nearly as sharp as `resample`
    return torch.lerp(b, c, between) - between * (1 - between) / 2 * curvature


def _motion(rng: Generator, slab: Slab, shape: tuple[int, ...]) -> Tensor:
    """(row, column, 2): what registration leaves, a small shift and smooth and local deformation."""
    size_mm = log_uniform(rng, 0.08, 0.6) * (3 if rng.random() < 0.1 else 1)
    field = 0.5 * normal(rng, 2, 1, 1) + 0.7 * smooth_field(rng, (2, *shape), 90)
    field += 0.5 * smooth_field(rng, (2, *shape), 16)
    return size_mm * field.movedim(0, -1) / torch.from_numpy(slab.spacing_mm[1:]).float()


def _atrophy(rng: Generator, now: Tensor, points: Tensor) -> Tensor:
    """(row, column, 2): edges move across themselves by up to two pixels, so ventricles and sulci widen.

    Fluid is dark in most contrasts. The other sign serves where it is bright, and for swelling.
    """
    uphill = torch.stack(torch.gradient(blur(now.clamp_max(1.5), rng.uniform(1.5, 3))), -1)
    uphill = uphill / uphill.square().sum(-1, keepdim=True).add(0.05**2).sqrt()
    size = log_uniform(rng, 0.3, 2) * rng.choice([1, -1], p=[0.7, 0.3])
    regions = (0.6 + 0.4 * smooth_field(rng, now.shape, 70)).clamp(0, 1)
    steps = torch.stack([points[1, 0], points[0, 1]]) - points[0, 0]
    return size * regions[..., None] * uphill @ steps


def _accelerated(rng: Generator, prior: Tensor, is_3d: bool) -> Tensor:
    """A cheap likeness of a reconstruction: it recovers less of a skipped line the further out that lies.

    The result is smoother along the phase axes, and its edges leave faint ghosts.
    """
    rows, columns = prior.shape[1:]
    radius = torch.hypot(torch.linspace(-1, 1, rows)[:, None], torch.linspace(-1, 1, columns) * is_3d)
    recovered = rng.uniform(0.9, 1) * torch.exp(-((radius / rng.uniform(0.4, 1.2)) ** 2))
    return ifft(fft(prior) * torch.where(random_mask(rng, (rows, columns), 24, is_3d), 1, recovered))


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
