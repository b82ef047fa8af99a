"""The classical baseline, from SigPy: ESPIRiT maps and L1-wavelet reconstruction."""

import numpy as np
import torch
from torch import Tensor

from lggs_core.espirit import CALIBRATION_SIZE, low_resolution
from lggs_core.fourier import resize
from lggs_core.sense import SenseOperator


def l1_wavelet(
    kspace: Tensor, mask: Tensor, acs: Tensor, weight: float, n_iterations: int
) -> tuple[Tensor, Tensor]:
    """A plane and its residual, (row, column) each, from `kspace` (coil, row, column) and its block `acs`."""
    from sigpy.mri.app import EspiritCalib, L1WaveletRecon  # slow to import

    width = min(acs.shape[1:])
    calibration = resize(resize(acs, (width, width)), kspace.shape[1:]).numpy()
    with np.errstate(invalid="ignore", divide="ignore"):  # an empty plane has no maps
        maps = EspiritCalib(
            calibration, width, kernel_width=min(6, (width + 2) // 3), crop=0, max_iter=30, show_pbar=False
        ).run()
    maps = torch.from_numpy(np.nan_to_num(maps))
    # SigPy ties the phase to the first coil; a stored prior must be real and positive at low resolution.
    block = resize(acs, tuple(min(CALIBRATION_SIZE, n) for n in acs.shape[1:]))
    maps = maps * (maps.conj() * low_resolution(block, kspace.shape[1:])).sum(0).sgn()
    # Maps of unit norm bound ‖EᴴE‖ by one, so the step needs no randomly started power iteration.
    recon = L1WaveletRecon(
        kspace.numpy(),
        maps.numpy(),
        weight,
        mask.float().numpy(),
        alpha=1,
        max_iter=n_iterations,
        show_pbar=False,
    )
    image = torch.from_numpy(recon.run()).to(torch.cfloat)
    return image, SenseOperator(maps[None, None], mask[None]).residual(image[None, None], kspace[None])[0]
