"""Scenes simulated from a magnitude image: a slice now, those of an earlier exam, and coils."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from lggs_core.normalisation import intensity_scale
from lggs_core.simulation.coils import coil_sensitivities
from lggs_core.simulation.fields import log_uniform, smooth_field
from lggs_core.training import earlier
from lggs_core.training.brains import Brain, Slab, sample, thick_slices
from lggs_core.training.lesions import changing_lesions
from lggs_core.training.phase import Phase
from lggs_core.training.scene import N_COLUMNS, N_ROWS, N_STRIPS, Scene, Visits

COILS = {1: 1, 2: 3, 4: 7, 6: 5, 8: 18, 12: 30, 16: 19, 20: 9, 24: 3, 32: 5}  # percent of scans


def simulated_scene(rng: Generator, brain: Brain, stripped: bool, n_slices: int) -> Scene:
    is_3d = rng.random() < 0.4
    shape = (N_ROWS, N_COLUMNS * (1 if is_3d else N_STRIPS))
    visits = _visits(rng, brain, stripped, shape, n_slices, is_3d)

    n_coils = int(rng.choice(list(COILS), p=np.array(list(COILS.values())) / 100))
    coils = coil_sensitivities(rng, n_coils, shape, np.zeros(1), rng.choice(3, p=[0.7, 0.15, 0.15]))[0]
    coils = _with_fine_structure(rng, coils) if rng.random() < 0.5 else coils
    combined = torch.view_as_real(coils).square().sum(0).sum(-1).sqrt()
    shading = (combined / combined.median()) ** (rng.uniform(0, 0.8) * (rng.random() < 0.75))
    noise_std = log_uniform(rng, 0.008, 0.04) if rng.random() < 0.65 else log_uniform(rng, 0.003, 0.15)
    return Scene(
        visits._replace(prior=visits.prior * shading),
        coils * (visits.now * shading / combined),
        0,
        noise_std,
        is_3d,
        [*range(0, shape[1], N_COLUMNS)],
    )


def _visits(
    rng: Generator, brain: Brain, stripped: bool, shape: tuple[int, int], n_slices: int, is_3d: bool
) -> Visits:
    earlier_rng = rng.spawn(1)[0]  # so networks with any number of guide slices see the same scans
    thickness = float(rng.choice([1, 2, 3, 4], p=[0.85, 0.15, 0, 0] if is_3d else [0.05, 0.1, 0.65, 0.2]))
    thickness = max(thickness, brain.spacing_mm.max() * (brain.spacing_mm.max() > 2))
    slab = brain.slab(rng, thickness * (n_slices // 2 + 2 if n_slices else 0.5), stripped)
    points, edge = _field_of_view(rng, slab, shape), _rounded_edge(shape)

    def central_slices(planes: Tensor, n: int) -> Tensor:
        first_mm = torch.tensor(-(n // 2) * thickness)
        return sample(thick_slices(planes, slab.spacing_mm[0], first_mm, thickness, n), points) * edge

    anatomy = central_slices(slab.planes, 1)[0]
    scale = max(intensity_scale(anatomy), 0.2)
    anatomy = anatomy / scale
    gain, earlier_gain, changed = changing_lesions(rng, anatomy, n_slices)

    phase = Phase(rng, anatomy)
    now = phase.applied_to(rng, earlier.with_texture(rng, anatomy * gain))
    if not n_slices:
        return Visits.first(now, changed)
    if slab.earlier:
        prior, missed = (central_slices(planes, n_slices) for planes in slab.earlier)
        prior, valid = prior / scale * earlier_gain, missed < 0.05
    else:
        prior = earlier.earlier_anatomy(earlier_rng, slab, points, anatomy, thickness, n_slices)
        prior = earlier.in_another_scan(earlier_rng, prior * edge / scale * earlier_gain)
        valid = torch.tensor(True)
    prior = earlier.as_reconstructed(earlier_rng, phase.applied_to(earlier_rng, prior))
    return Visits(now, changed, *earlier.as_found(earlier_rng, prior, valid, is_3d))


def _with_fine_structure(rng: Generator, coils: Tensor) -> Tensor:
    """Real sensitivities hold detail that maps from a few central lines miss."""
    real, imaginary = smooth_field(rng, (2, *coils.shape), rng.uniform(8, 30))
    return coils * (1 + log_uniform(rng, 0.005, 0.05) * torch.complex(real, imaginary))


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
    zoom = rng.uniform(*((0.4, 0.72), (0.72, 0.96), (1, 1.45))[rng.choice(3, p=[0.17, 0.68, 0.15])])
    pixel_mm = float(np.clip((high - low)[0] / zoom / shape[0], 0.55, 2))
    slack = np.maximum(high - low - pixel_mm * np.array(shape), 8)
    centre = (low + high) / 2 + slack * rng.uniform(-0.5, 0.5, 2)
    offsets = (np.moveaxis(np.indices(shape), 0, -1) - np.array(shape) / 2) * pixel_mm
    return torch.from_numpy((centre + offsets) @ axes / slab.spacing_mm[1:]).float()


def _rounded_edge(shape: tuple[int, int]) -> Tensor:
    """Fades out what a close view cuts off, since no real head wraps round with a hard edge."""
    row, column = (torch.linspace(-1, 1, n).abs() for n in shape)
    return ((0.99 - (row[:, None] ** 6 + column**6) ** (1 / 6)) / 0.04).clamp(0, 1)
