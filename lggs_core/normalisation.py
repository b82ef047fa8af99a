"""Bringing every visit to one intensity scale."""

from torch import Tensor

from lggs_core.fourier import low_pass
from lggs_core.volume import LowResImage


def intensity_scale(magnitude: Tensor) -> float:
    """The median of the foreground, which is whatever exceeds the mean."""
    return float(magnitude[magnitude >= magnitude.mean().clamp_max(magnitude.max())].median())


def tissue_outline(blurred: Tensor) -> Tensor:
    """From a `blurred` magnitude image: one in tissue, falling smoothly to zero in air."""
    return (2 * blurred / (intensity_scale(blurred) or 1)).clamp_max(1) ** 1.5


def normalise_prior(prior: Tensor, valid: Tensor, scan: LowResImage) -> Tensor:
    """Scale a registered prior (z, y, x) like the normalised scan.

    The two are compared where the prior reaches, and at the same resolution, since both move the median.
    """
    blurred = low_pass(prior.abs(), scan.window)
    now = scan.volume.data
    return prior * (intensity_scale(now[valid]) / intensity_scale(now) / intensity_scale(blurred[valid]))
