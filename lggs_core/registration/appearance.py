"""Giving a scanner's finished image the shading and sharpness of raw data again."""

import numpy as np
import torch
from torch import Tensor

from lggs_core.normalisation import intensity_scale
from lggs_core.registration.resampling import interpolate
from lggs_core.registration.texture import blur
from lggs_core.registration.views import coarsened, through_band
from lggs_core.volume import LowResImage, Volume

SHADING_MM = 15.0
"""The width of the Gaussian over which brightness is compared."""

CHANGE = 0.1
"""The difference, relative to tissue, at which a voxel counts half, so that a lesion pulls little."""

EDGE_MM = 1.0
MOST_SOFTENING = 0.5
"""The share of the detail finer than `EDGE_MM` that may be taken away."""

ALL_AXES = (0, 1, 2)


def unprocessed(prior: Tensor, valid: Tensor, scan: LowResImage) -> Tensor:
    """A registered, normalised magnitude `prior` (z, y, x), neither flattened nor sharpened any more."""
    now = scan.volume.data / intensity_scale(scan.volume.data)
    prior = torch.where(valid, prior, now)  # or the prior's end would count as an edge, and darken its band
    return _softened(prior * _shading(prior, valid, now, scan), valid, now, scan) * valid


def _shading(prior: Tensor, valid: Tensor, now: Tensor, scan: LowResImage) -> Tensor:
    """(z, y, x): the smooth gain by which the prior best gives the scan; far from the head it is one."""
    grid = scan.volume.grid
    pair = (through_band(prior, grid, scan), now)
    coarse = [coarsened(Volume(image * valid, grid), SHADING_MM / 4) for image in pair]
    then, now = (each.data.clamp(min=0) for each in coarse)
    gain, weight = torch.ones_like(then), then
    for _ in range(3):  # one local mean falls short of the steep rise towards a coil
        wanted, has = (
            blur(weight * x, coarse[0].grid, SHADING_MM, ALL_AXES) + 1e-4 for x in (now, gain * then)
        )
        gain = gain * wanted / has
        weight = then / (1 + ((now - gain * then) / CHANGE).square())
    return interpolate(Volume(gain, coarse[0].grid), grid, np.eye(4))


def _softened(prior: Tensor, valid: Tensor, now: Tensor, scan: LowResImage) -> Tensor:
    """Less the share of its finest detail that the scan lacks along its readout, where it is sharp."""
    grid = scan.volume.grid
    detail = prior - blur(prior, grid, EDGE_MM, ALL_AXES)
    sharp, soft = (through_band(image, grid, scan) for image in (prior, prior - detail))
    images = (sharp, sharp - soft, now)
    edges = torch.stack([((image - blur(image, grid, 3, axes=[2])) * valid).flatten() for image in images])
    moments = (edges[:2] @ edges.T).double()
    gain, excess = torch.linalg.pinv(moments[:, :2]) @ moments[:, 2]
    return prior - (-excess / gain).nan_to_num().clamp(0, MOST_SOFTENING).float() * detail
