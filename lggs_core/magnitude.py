"""Other programs' images as magnitudes."""

import numpy as np

from lggs_core.errors import LggsError


def as_magnitude(pixels: np.ndarray) -> np.ndarray:
    """(z, y, x) float32. Small negative values are clipped, since interpolation leaves them."""
    if np.iscomplexobj(pixels):
        pixels = np.abs(pixels)
    pixels = np.nan_to_num(pixels.astype(np.float32, order="C"), copy=False, posinf=0, neginf=0)
    if pixels.min() == pixels.max():
        raise LggsError("the image is blank")
    if -pixels.sum(where=pixels < 0) > 0.05 * pixels.sum(where=pixels > 0):
        raise LggsError("the image has large negative values, so it is no magnitude image")
    return pixels.clip(min=0, out=pixels)
