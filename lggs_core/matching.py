"""Making a registered prior look as it would in the new scan, without drawing new lesions into it."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

SHADING_MM = 24
"""The standard deviation of the narrowest window. What varies more slowly counts as the coils' shading."""

WINDOWS_MM = (72, 36, SHADING_MM, SHADING_MM)
"""The wide ones find where the visits differ, before a narrow one can take a large lesion for shading."""

OUTLIER = 3
"""A voxel that differs by this many times the tissue's median difference has a quarter of the weight."""

RIDGE = 1e-4


def match(prior: Tensor, now: Tensor, valid: Tensor, tissue: Tensor, pixel_mm: np.ndarray) -> Tensor:
    """The w + Σ_j c_j f_j(w) nearest to `now`, for the `prior` w. Beyond `valid` it is `now` itself.

    All are (z, y, x), with tissue near one. The f_j are w, yw and xw for shading, √w for contrast, and along
    each axis w's first difference for a small shift and its second for sharpness. The c_j are smooth within a
    slice. Each slice has its own, since slice profiles and the edges of slabs differ between visits.
    """
    then = torch.where(valid, prior, now)
    for window_mm in WINDOWS_MM:
        residual, window = now - then, window_mm / pixel_mm
        usual = residual[tissue].abs().median().clamp_min(1e-3)
        weight = valid / (1 + (residual / (OUTLIER * usual)) ** 2) ** 2
        steps = [local_fit(_features(then, z), residual[z], weight[z], window) for z in range(len(now))]
        then = (then + valid * torch.stack(steps)).clamp_min(0)
    return then


def _features(volume: Tensor, z: int) -> Tensor:
    """(feature, y, x)."""
    w = volume[z]
    padded = F.pad(w[None], (1, 1, 1, 1), "replicate")[0]
    y, x = (torch.linspace(-2, 2, n) for n in w.shape)
    features = [w, y[:, None] * w, x * w, w.sqrt()]
    for before, after in (
        (volume[max(z - 1, 0)], volume[min(z + 1, len(volume) - 1)]),
        (padded[:-2, 1:-1], padded[2:, 1:-1]),
        (padded[1:-1, :-2], padded[1:-1, 2:]),
    ):
        features += [(after - before) / 2, after - 2 * w + before]
    return torch.stack(features)


def local_fit(features: Tensor, target: Tensor, weight: Tensor, window: np.ndarray) -> Tensor:
    """(y, x): `target` as least squares on `features` (feature, y, x) give it, in Gaussian windows.

    `window` is their standard deviation in pixels along y and x.
    """
    along_y, along_x = map(_windows, target.shape, window)
    products = (weight * features)[:, None] * torch.cat([features, target[None]])
    moments = (along_y @ (products @ along_x.T)).permute(2, 3, 0, 1).double()
    weights = torch.linalg.solve(moments[..., :-1] + RIDGE * torch.eye(len(features)), moments[..., -1])
    coarse = weights.float().permute(2, 0, 1)[None].contiguous()
    return (F.interpolate(coarse, target.shape, mode="bilinear", align_corners=True)[0] * features).sum(0)


def _windows(n: int, std: float) -> Tensor:
    """(window, n): each sums to one, and they lie at most `std` apart from the first pixel to the last."""
    centres = torch.linspace(0, n - 1, int(n / std) + 2)
    return (-(((centres[:, None] - torch.arange(n)) / std) ** 2) / 2).clamp_min(-30).softmax(1)
