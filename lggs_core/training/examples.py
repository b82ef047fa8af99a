"""Simulated visits, scanned and then prepared by the functions that prepare a live scan."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from lggs_core.compression import coil_basis
from lggs_core.espirit import CALIBRATION_SIZE, espirit, low_resolution, upsample_maps
from lggs_core.fourier import fft, ifft, resize
from lggs_core.network.config import NetworkConfig
from lggs_core.network.guide import guide_slices
from lggs_core.normalisation import intensity_scale
from lggs_core.sense import SenseOperator, subtract_mean
from lggs_core.simulation.coils import coil_sensitivities
from lggs_core.simulation.fields import blur, complex_noise, log_uniform
from lggs_core.training.brains import Brain
from lggs_core.training.masks import random_mask
from lggs_core.training.visits import simulate_visits

N_ROWS, N_COLUMNS, N_STRIPS = 224, 64, 3
N_VIRTUAL_COILS = 12


class Examples(NamedTuple):
    """Training problems, one plane each, with the shapes that the network takes."""

    centred: Tensor
    maps: Tensor
    mask: Tensor
    noise_std: Tensor
    guide: Tensor
    valid: Tensor
    target: Tensor
    """The noiseless image less the mean that `centred` lost."""

    mean: Tensor
    head: Tensor
    changed: Tensor


def concatenate(parts: Sequence[Examples]) -> Examples:
    return Examples(*map(torch.cat, zip(*parts, strict=True)))


def simulate_examples(rng: Generator, brain: Brain, stripped: bool, config: NetworkConfig) -> Examples:
    """From one slice. With a 1D mask, each strip of readout positions is a problem of its own."""
    is_3d = rng.random() < 0.3
    shape = (N_ROWS, N_COLUMNS * (1 if is_3d else N_STRIPS))
    visits = simulate_visits(rng, brain, stripped, shape, max(1, config.n_guides))

    n_coils = int(rng.choice([1, 2, 4, 6, 8, 12, 16, 20], p=[0.01, 0.03, 0.07, 0.05, 0.2, 0.36, 0.2, 0.08]))
    coils = coil_sensitivities(rng, n_coils, shape, np.zeros(1), rng.choice(3, p=[0.7, 0.15, 0.15]))
    combined = torch.view_as_real(coils).square().sum((1, -1)).sqrt()
    shading = (combined / combined.median()) ** (rng.uniform(0, 0.8) * (rng.random() < 0.5))
    clean = fft(coils * (visits.now * shading / combined))
    noise_std = log_uniform(rng, 0.008, 0.04) if rng.random() < 0.65 else log_uniform(rng, 0.003, 0.15)
    kspace = clean + noise_std * complex_noise(rng, *clean.shape)

    n_acs = int(rng.choice([12, 16, 20, 24, 28, 32], p=[0.06, 0.2, 0.2, 0.3, 0.12, 0.12]))
    block = (n_acs, n_acs if is_3d else CALIBRATION_SIZE)
    basis = coil_basis(resize(kspace, block).flatten(2), N_VIRTUAL_COILS)
    clean, kspace = ((basis @ data.flatten(2)).unflatten(2, shape) for data in (clean, kspace))
    acs = resize(kspace, block)
    maps = upsample_maps(espirit(acs, noise_std), shape)
    preview = (maps[:, 0].conj() * low_resolution(acs, shape)).sum(1).abs()
    scale = intensity_scale(preview) * log_uniform(rng, 0.8, 1.25)  # a live scan has one scale for all slices

    def strips(array: Tensor) -> Tensor:
        return torch.cat(array.split(N_COLUMNS, -1))

    maps = strips(maps)
    masks = [random_mask(rng, (N_ROWS, N_COLUMNS), n_acs, is_3d) for _ in maps]
    operator = SenseOperator(maps, torch.stack(masks))
    centred, mean = subtract_mean(operator.adjoint(fft(strips(ifft(kspace)))) / scale, operator)
    prior, valid = strips(visits.prior * shading / scale), strips(visits.valid)
    middles = torch.arange(len(visits.prior) // 2, len(prior), len(visits.prior))
    target = (maps.conj() * strips(ifft(clean))[:, None]).sum(2) / scale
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


class ExampleStream(torch.utils.data.IterableDataset[Examples]):
    """Endless, seeded batches of new examples; each loader process gives its own."""

    def __init__(
        self,
        brains: Sequence[tuple[Brain, bool, float]],
        config: NetworkConfig,
        size: int,
        seed: Sequence[int],
    ) -> None:
        """`brains` holds each image, whether it is skull-stripped, and how often to draw it."""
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
