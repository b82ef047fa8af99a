"""Whether a scan's coils can undo its undersampling."""

import torch
from torch import Tensor

from lggs_core.espirit import low_resolution
from lggs_core.fourier import ifft
from lggs_core.kspace import KSpace

N_CENTRAL_LINES = 24
WEAKEST = 0.02
"""A coil pattern this much weaker than the strongest counts as half: the maps err about as much."""


def central_block(reference: KSpace) -> Tensor:
    """(coil, row, column): the centre of the brightest plane."""
    blocks = reference.central(tuple(min(N_CENTRAL_LINES, n) for n in reference.mask.shape[1:]))
    return blocks[blocks.abs().amax((1, 2, 3)).argmax()].to(torch.cdouble)


def n_independent_coils(block: Tensor, noise_std: float, is_3d: bool) -> float:
    """How many different views the coils give along the phase directions; coils that see alike count once."""
    views = block.flatten(1)[None] if is_3d else ifft(block, (-1,)).permute(2, 0, 1)  # (column, coil, line)
    energy = (torch.linalg.svdvals(views).square() - noise_std**2 * views.shape[2]).clamp_min(0)
    energy = energy[energy[:, 0] >= energy[:, 0].max() / 4]
    return float((energy / (energy + WEAKEST**2 * energy[:, :1])).nan_to_num().sum(1).median().clamp_min(1))


def undetermined_share(block: Tensor, mask: Tensor) -> float:
    """The share of the blurred image's tissue that the samples in `mask`, shaped like `block`, leave open.

    It is the mean of λ (EᴴE + λ)⁻¹ over the tissue, so it knows in which directions the coils differ.
    """
    coil_images = low_resolution(block, mask.shape).flatten(1)
    magnitude = coil_images.norm(dim=0)
    (tissue,) = torch.where(magnitude > magnitude.mean() / 2)
    maps = (coil_images / magnitude)[:, tissue]
    row, column = (each[:, None] - each for each in torch.unravel_index(tissue, mask.shape))
    spread = torch.fft.ifft2(torch.fft.ifftshift(mask.double()))
    damping = WEAKEST**2 * float(mask.double().mean()) + 1e-9
    normal = spread[row, column] * (maps.mH @ maps) + damping * torch.eye(len(tissue))
    return float(damping * torch.linalg.inv(normal).diagonal().real.mean())
