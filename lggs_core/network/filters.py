"""Complex, strided convolutions, run as real ones.

A code is (image, row, column, 2 · channel): all real parts, then all imaginary parts.
"""

import torch
from torch import Tensor
from torch.nn import functional as F


def real_matrix(parts: Tensor) -> Tensor:
    """The real form (..., 2 · out, 2 · in, tap) of complex weights (..., part, out, in, tap).

    Two parts are the real and imaginary parts of W in x ↦ Wx. Four parts add V x̄.
    """
    a, b = parts[..., 0, :, :, :], parts[..., 1, :, :, :]
    c, d = (parts[..., 2, :, :, :], parts[..., 3, :, :, :]) if parts.shape[-4] == 4 else (0, 0)
    return torch.cat([torch.cat([a + c, d - b], -2), torch.cat([b + d, a - c], -2)], -3)


def polyphase(filters: Tensor) -> Tensor:
    """Real filters (..., out, 2, p²) of stride two as filters (..., out, 8, q, q) of stride one.

    Moving each 2×2 cell of the image into channels makes the convolutions about three times faster.
    """
    size = round(filters.shape[-1] ** 0.5)
    return F.pixel_unshuffle(F.pad(filters.unflatten(-1, (size, size)), (0, 1, 0, 1)), 2)


def analyse(image: Tensor, filters: Tensor) -> Tensor:
    """A: from complex images (image, row, column) to codes of half that size, rounded up."""
    margin = filters.shape[-1] - 1
    rows, columns = image.shape[1:]
    padded = F.pad(torch.view_as_real(image), (0, 0, margin, margin + columns % 2, margin, margin + rows % 2))
    cells = padded.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).permute(0, 1, 3, 5, 2, 4).flatten(3)
    return F.conv2d(cells.permute(0, 3, 1, 2), filters).permute(0, 2, 3, 1)


def synthesise(code: Tensor, filters: Tensor, shape: tuple[int, ...]) -> Tensor:
    """B: from codes to complex images of `shape`; the adjoint of `analyse` with the same filters."""
    margin = filters.shape[-1] - 1
    cells = F.conv_transpose2d(code.permute(0, 3, 1, 2), filters).unflatten(1, (2, 2, 2))
    padded = cells.permute(0, 4, 2, 5, 3, 1).flatten(3, 4).flatten(1, 2)
    return torch.view_as_complex(
        padded[:, margin : margin + shape[0], margin : margin + shape[1]].contiguous()
    )


def initial_filters(n_filters: int, size: int) -> Tensor:
    """(2, n_filters, 1, size²): windowed random filters without a mean, scaled so that ‖AᴴA‖ = 1."""
    taper = torch.hann_window(size + 2, periodic=False)[1:-1]
    window = torch.outer(taper, taper).flatten()
    parts = torch.randn(2, n_filters, 1, size**2) * window
    if size > 1:
        parts -= window * parts.sum(-1, keepdim=True) / window.sum()
    filters = polyphase(real_matrix(parts))
    image = torch.randn(1, 48, 48, dtype=torch.cfloat)
    for _ in range(30):  # power iteration
        image = synthesise(analyse(image / image.norm(), filters), filters, (48, 48))
    return parts / image.norm().sqrt()
