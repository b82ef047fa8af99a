"""The prior as a first guess at the image, by which a shot's pose can be found."""

import torch
from torch import Tensor

from lggs_core.fourier import fft, ifft, resize
from lggs_core.motion.model import blurred
from lggs_core.motion.slab import radius

MISMATCH = 0.1
"""Of the scout's amplitude at each frequency."""

GAIN_LINES = 8
"""The resolution at which the scout takes the scan's shading and phase."""


def matched(scout: Tensor, image: Tensor) -> Tensor:
    """`scout` on the grid of `image` (set, *shape), with that image's shading and smooth phase."""
    shape, dims = image.shape[1:], tuple(range(-scout.ndim, 0))
    scout = ifft(resize(fft(scout, dims), shape), dims)

    def smooth(x: Tensor) -> Tensor:
        return blurred(resize(fft(x, dims), (GAIN_LINES,) * len(shape)), shape)

    energy = smooth(scout.abs().square()).abs()
    result = torch.zeros_like(image)
    result[0] = scout * smooth(image[0] * scout.conj()) / (energy + 0.01 * energy.mean()).clamp_min(1e-20)
    return result


def expected_mismatch(image: Tensor) -> Tensor:
    """How far each sample of the scan may differ from this scout, whose spectrum is averaged over rings."""
    ring = radius(image.shape).long()
    power = fft(image, tuple(range(image.ndim))).abs().square()
    return MISMATCH * (ring.flatten().bincount(power.flatten()) / ring.flatten().bincount()).sqrt()[ring]
