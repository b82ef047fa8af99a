"""Coil compression: fewer virtual coils that hold nearly all of the signal."""

import torch
from torch import Tensor


def coil_basis(samples: Tensor, n_coils: int) -> Tensor:
    """The strongest principal components of each plane, strongest first.

    From `samples` (plane, coil, sample) to (plane, virtual coil, coil). The rows are orthonormal, so white
    noise stays white and intensities agree between planes.
    """
    samples = samples / samples.abs().amax().clamp_min(1e-30)
    _, vectors = torch.linalg.eigh((samples @ samples.mH).to(torch.cdouble))
    return vectors[..., -n_coils:].flip(-1).mH.to(samples.dtype).resolve_conj()
