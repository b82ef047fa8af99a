"""Scenes, scanned with a random mask and then prepared by the functions that prepare a live scan."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from lggs_core.compression import coil_basis
from lggs_core.espirit import CALIBRATION_SIZE, espirit, low_resolution, upsample_maps
from lggs_core.fourier import fft, resize
from lggs_core.hollow import N_LINES
from lggs_core.network.config import NetworkConfig
from lggs_core.network.guide import guide_slices
from lggs_core.normalisation import intensity_scale
from lggs_core.sense import SenseOperator, subtract_mean
from lggs_core.simulation.fields import blur, complex_noise, log_uniform
from lggs_core.training.brains import Brain
from lggs_core.training.masks import central_block, random_mask
from lggs_core.training.prepared import PreparedFile
from lggs_core.training.raw_visit import raw_scene
from lggs_core.training.scene import N_COLUMNS, N_ROWS
from lggs_core.training.visits import simulated_scene

N_VIRTUAL_COILS = 12

Material = Brain | PreparedFile
"""A magnitude image, or a prepared raw scan."""


class Examples(NamedTuple):
    """Training problems, one plane each, with the shapes that the network takes."""

    centred: Tensor
    maps: Tensor
    mask: Tensor
    noise_std: Tensor
    guide: Tensor
    valid: Tensor
    target: Tensor
    """The fully sampled image, without added noise, less the `mean` that `centred` lost."""

    mean: Tensor
    head: Tensor
    changed: Tensor


def concatenate(parts: Sequence[Examples]) -> Examples:
    return Examples(*map(torch.cat, zip(*parts, strict=True)))


def simulate_examples(rng: Generator, material: Material, stripped: bool, config: NetworkConfig) -> Examples:
    """From one slice."""
    scene = (
        simulated_scene(rng, material, stripped, config.n_guides)
        if isinstance(material, Brain)
        else raw_scene(rng, material, config.n_guides)
    )
    visits, full, shape = scene.visits, scene.coil_images[None], scene.coil_images.shape[1:]
    n_acs = int(rng.choice([12, 16, 20, 24, 28, 32], p=[0.06, 0.2, 0.2, 0.3, 0.12, 0.12]))
    block = (n_acs, n_acs if scene.is_3d else CALIBRATION_SIZE)
    if full.shape[1] > N_VIRTUAL_COILS:  # white noise stays white, so it can be added to fewer coils
        basis = coil_basis(_kspace_centre(full, block).flatten(2), N_VIRTUAL_COILS)
        full = (basis @ full.flatten(2)).unflatten(2, shape)
    noisy = full + scene.added_noise * complex_noise(rng, *full.shape) if scene.added_noise else full
    noise_std = math.hypot(scene.own_noise, scene.added_noise)

    acs = _kspace_centre(noisy, block)
    maps = upsample_maps(espirit(acs, noise_std), shape)
    scale = scene.scale or intensity_scale((maps[:, 0].conj() * low_resolution(acs, shape)).sum(1).abs())
    scale *= log_uniform(rng, 0.8, 1.25)  # a live scan has one scale for all slices

    def strips(array: Tensor) -> Tensor:
        return torch.cat([array.narrow(-1, first, N_COLUMNS) for first in scene.strips])

    maps = strips(maps)
    masks = torch.stack([random_mask(rng, (N_ROWS, N_COLUMNS), n_acs, scene.is_3d) for _ in maps])
    kspace, masks = _with_estimated_centre(rng, fft(strips(noisy)), masks, maps, noise_std)
    operator = SenseOperator(maps, masks)
    centred, mean = subtract_mean(operator.adjoint(kspace) / scale, operator)
    prior, valid = strips(visits.prior / scale), strips(visits.valid)
    middles = torch.arange(len(visits.prior) // 2, len(prior), len(visits.prior))
    target = (maps.conj() * strips(full)[:, None]).sum(2) / scale
    return Examples(
        centred,
        F.pad(maps, (0, 0, 0, 0, 0, N_VIRTUAL_COILS - maps.shape[2])),
        operator.mask,
        torch.tensor([noise_std / scale * log_uniform(rng, 0.8, 1.25) for _ in maps]),
        *guide_slices(prior, valid, middles, config),
        target - mean,
        mean,
        strips(blur(visits.now.abs(), 3)[None, None] > 0.12),
        strips(visits.changed[None, None]),
    )


def _with_estimated_centre(
    rng: Generator, kspace: Tensor, masks: Tensor, maps: Tensor, noise_std: float
) -> tuple[Tensor, Tensor]:
    """A cheap likeness of `lggs_core.hollow`: gaps in the centre are filled, with some error."""
    shape = masks.shape[1:]
    is_hollow = (central_block(shape, 8) & ~masks).flatten(1).any(1)
    gaps = central_block(shape, N_LINES) & ~masks & is_hollow[:, None, None]
    error = log_uniform(rng, 2, 15) * noise_std * complex_noise(rng, len(masks), 1, *shape)
    return kspace + SenseOperator(maps, gaps).forward(error), masks | gaps


def _kspace_centre(images: Tensor, block: tuple[int, int]) -> Tensor:
    """`resize(fft(images), block)`, as two thin products."""
    rows, columns = map(_central_waves, images.shape[-2:], block)
    return rows.T @ (images @ columns)


@cache
def _central_waves(n: int, size: int) -> Tensor:
    return resize(fft(torch.eye(n), (-1,)), (size,))


class ExampleStream(torch.utils.data.IterableDataset[Examples]):
    """Endless, seeded batches of new examples; each loader process gives its own."""

    def __init__(
        self,
        brains: Sequence[tuple[Material, bool, float]],
        config: NetworkConfig,
        size: int,
        seed: Sequence[int],
    ) -> None:
        """`brains` holds each image or scan, whether it is skull-stripped, and how often to draw it."""
        self.brains, self.config, self.size, self.seed = brains, config, size, seed

    def __iter__(self) -> Iterator[Examples]:
        worker = torch.utils.data.get_worker_info()
        rng = np.random.default_rng([*self.seed, worker.id if worker else 0])
        odds = np.array([share for *_, share in self.brains])
        while True:
            parts: list[Examples] = []
            while sum(len(part.mask) for part in parts) < self.size:
                brain, stripped, _ = self.brains[rng.choice(len(odds), p=odds / odds.sum())]
                parts.append(simulate_examples(rng, brain, stripped, self.config))
            yield Examples(*(field[: self.size] for field in concatenate(parts)))
