"""Bringing every visit to one intensity scale."""

from torch import Tensor


def intensity_scale(magnitude: Tensor) -> float:
    """The median of the foreground, which is whatever exceeds the mean."""
    return float(magnitude[magnitude >= magnitude.mean().clamp_max(magnitude.max())].median())
