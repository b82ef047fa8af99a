"""Figures of merit, on magnitudes and inside a mask: the background would flatter them."""

import numpy as np


def fit_scale(image: np.ndarray, truth: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """`image` times the one factor that best fits the truth, since MR intensities have no unit."""
    return image * (image[mask] @ truth[mask]) / (image[mask] @ image[mask])


def nrmse(image: np.ndarray, truth: np.ndarray, mask: np.ndarray) -> float:
    return float(np.linalg.norm((image - truth)[mask]) / np.linalg.norm(truth[mask]))


def ssim(image: np.ndarray, truth: np.ndarray, mask: np.ndarray) -> float:
    """The structural similarity of (z, y, x) volumes, slice by slice."""
    from skimage.metrics import structural_similarity

    _, local = structural_similarity(image, truth, data_range=truth.max(), channel_axis=0, full=True)
    return float(local[mask].mean())


def contrast_kept(image: np.ndarray, truth: np.ndarray, lesion: np.ndarray, surround: np.ndarray) -> float:
    """A lesion's contrast to its surround in `image`, over its true contrast."""
    shown, real = (pixels[lesion].mean() - pixels[surround].mean() for pixels in (image, truth))
    return float(shown / real)
