"""Simulated multi-coil k-space of a magnitude image."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lggs_core.errors import LggsError
from lggs_core.fourier import fft
from lggs_core.normalisation import intensity_scale
from lggs_core.sampling import acs_mask, regular_mask
from lggs_core.simulation.coils import coil_sensitivities
from lggs_core.simulation.fields import complex_noise, smooth_field
from lggs_core.volume import Volume


@dataclass(frozen=True, kw_only=True)
class Protocol:
    acceleration: int = 1
    acs_lines: int = 24
    n_coils: int = 12
    noise: float = 0.02
    """Of one sample, relative to the image's foreground."""

    is_3d: bool = False
    seed: int = 0
    """Of the coils, the phase and the noise. Give each visit its own."""

    def __post_init__(self) -> None:
        if not (1 <= self.acceleration <= 64 and 1 <= self.n_coils <= 128 and 0 < self.noise < 10):
            raise LggsError(
                "a simulated scan needs an acceleration of 1 to 64, 1 to 128 coils and some noise"
            )


class Acquisition(NamedTuple):
    kspace: Tensor
    """(coil, z, y, x), zero where no line was acquired. Only a 3D scan is transformed along z."""

    imaging: Tensor
    """(z, y), bool."""

    reference: Tensor
    """(z, y), bool."""

    noise: Tensor
    """(readout, coil, x): a noise measurement."""


def acquire(volume: Volume, protocol: Protocol) -> Acquisition:
    """The coils' root sum of squares is one, so the right result is the volume itself, up to a factor."""
    rng = np.random.default_rng(protocol.seed)
    n_z, n_y, n_x = volume.grid.shape
    z_mm = (np.arange(n_z) - n_z // 2) * volume.grid.spacing_mm[0]
    coils = coil_sensitivities(rng, protocol.n_coils, (n_y, n_x), z_mm).transpose(0, 1)
    coils /= coils.abs().square().sum(0).sqrt()
    image = torch.polar(
        volume.data / intensity_scale(volume.data), 0.5 * smooth_field(rng, (n_y, n_x), n_y / 2)
    )
    kspace = fft(coils * image, (1, 2, 3) if protocol.is_3d else (2, 3))
    kspace += protocol.noise * complex_noise(rng, *kspace.shape)

    imaging, reference = (
        mask((n_z, n_y), n, True) if protocol.is_3d else mask((n_y, n_z), n, False).T
        for mask, n in ((regular_mask, protocol.acceleration), (acs_mask, protocol.acs_lines))
    )
    reference = reference & (protocol.acceleration > 1)
    noise = protocol.noise * complex_noise(rng, 32, protocol.n_coils, n_x)
    return Acquisition(kspace * (imaging | reference)[..., None], imaging, reference, noise)
