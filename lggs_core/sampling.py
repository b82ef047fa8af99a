"""Sampling masks over planes: making them, and reading their properties."""

import torch
from torch import Tensor

from lggs_core.fourier import centre


def regular_mask(shape: tuple[int, ...], acceleration: int, is_3d: bool) -> Tensor:
    """(row, column): every `acceleration`-th line of a 2D scan, or a CAIPI lattice over a 3D scan."""
    row, column = (torch.arange(n) - n // 2 for n in shape)
    if not is_3d:
        return (row % acceleration == 0)[:, None].expand(shape)
    shear = round(acceleration**0.5)  # spreads the aliases about evenly over both directions
    return (column + shear * row[:, None]) % acceleration == 0


def acs_mask(shape: tuple[int, ...], n_lines: int, is_3d: bool) -> Tensor:
    """(row, column): the central `n_lines` along each phase direction."""
    rows, columns = (centre(n, min(n, n_lines)) for n in shape)
    mask = torch.zeros(shape, dtype=torch.bool)
    mask[rows, columns if is_3d else slice(None)] = True
    return mask


def is_fully_sampled(mask: Tensor) -> bool:
    """Whether each plane of `mask` (plane, row, column) is one solid patch, so that nothing aliases.

    Partial Fourier, a reduced resolution and elliptical scanning leave edges out, but no gaps.
    """

    def solid(lines: Tensor) -> bool:
        starts = lines[..., 0] + (lines[..., 1:] & ~lines[..., :-1]).sum(-1)
        return bool((starts <= 1).all())

    return all(map(solid, (mask, mask.mT, mask.any(-1), mask.any(-2))))


def effective_acceleration(mask: Tensor, is_3d: bool) -> float:
    """The lines of the matrix over the lines acquired, calibration lines included."""
    lines = mask if is_3d else mask.any(-1)
    return lines.numel() / int(lines.sum())


def calibration_shape(mask: Tensor, limit: tuple[int, int]) -> tuple[int, int]:
    """The centred block up to `limit` that all planes of `mask` hold whole; squarest first, then largest."""
    common = mask.all(0)
    n_rows, n_columns = common.shape
    distance = torch.arange(n_columns) - n_columns // 2
    width_needed = torch.where(distance < 0, -2 * distance, 2 * distance + 1)  # to take in each column
    shapes = [(0, 0)]
    for rows in range(1, min(n_rows, limit[0]) + 1):
        missing = ~common[centre(n_rows, rows)].all(0)
        shapes.append((rows, min([n_columns, limit[1], *(width_needed[missing] - 1).tolist()])))
    return max(shapes, key=lambda shape: (min(shape), shape[0] * shape[1]))
