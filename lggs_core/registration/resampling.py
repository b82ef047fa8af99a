"""Band-limited resampling of a volume under an affine map.

The map is factored into three passes, each of which stretches and shifts the lines along one axis. A
pass is a Fourier series evaluated at the new positions, so nothing is blurred that the new grid can hold.
"""

from itertools import permutations

import numpy as np
import torch
from torch import Tensor

from lggs_core.geometry import Grid
from lggs_core.volume import Volume

N_BRIDGE = 16
"""Samples that lead smoothly from a line's end back to its start, so that the series does not ring."""

CHUNK = 1 << 18
"""Voxels transformed at once; they stay in the cache."""


def resample(prior: Volume, grid: Grid, transform: np.ndarray) -> tuple[Tensor, Tensor]:
    """The prior on `grid` (z, y, x), zero where it does not reach, and the bool mask of where it does.

    `transform` (4, 4) takes the grid's LPS millimetres to the prior's. Detail finer than the grid is cut off
    in plane, as k-space cuts it off, and averaged across a slice. Voxels that are not finite count as zero.
    Slices are taken to be as thick as their spacing. A magnitude prior can ring slightly below zero.
    """
    valid = coverage_mask(prior.grid, grid, transform)
    return interpolate(prior, grid, transform).masked_fill_(~valid, 0), valid


def coverage_mask(source: Grid, grid: Grid, transform: np.ndarray) -> Tensor:
    """(z, y, x), bool: the voxels of `grid` whose centres lie inside a voxel of `source`."""
    z, y, x = (torch.arange(n, dtype=torch.float32) for n in grid.shape)
    valid = torch.ones(grid.shape, dtype=torch.bool)
    for (dz, dy, dx, start), n in zip(_index_map(source, grid, transform)[:3], source.shape, strict=True):
        from_middle = (dz * z[:, None, None] + dy * y[:, None] + (start - (n - 1) / 2)) + dx * x
        valid &= from_middle.abs_() <= n / 2 + 1e-3
    return valid


def interpolate(volume: Volume, grid: Grid, transform: np.ndarray) -> Tensor:
    """As `resample`, unmasked: past its faces the volume continues smoothly, and further out it repeats."""
    index_map = _index_map(volume.grid, grid, transform)
    # Pair each axis with the nearest one, so that no pass squeezes the volume flat.
    order = max(permutations(range(3)), key=lambda order: abs(index_map[order, range(3)].prod()))
    passes = _factor(index_map[[*order, 3]])

    def channel(data: Tensor) -> Tensor:
        data = data.permute(order)
        for axis in (2, 1, 0):
            data = _resample_lines(data, axis, passes[axis], grid.shape[axis])
        return data.contiguous()

    if volume.data.is_complex():
        return torch.complex(channel(volume.data.real), channel(volume.data.imag))
    return channel(volume.data)


def _index_map(source: Grid, grid: Grid, transform: np.ndarray) -> np.ndarray:
    return np.linalg.inv(source.affine) @ transform @ grid.affine


def _factor(index_map: np.ndarray) -> np.ndarray:
    """(3, 4): row i is the only row of Pᵢ that differs from the identity's, with `index_map` = P₂ P₁ P₀."""
    rows = []
    for axis in range(3):
        one_pass = np.eye(4)
        one_pass[axis] = index_map[axis]
        rows.append(one_pass[axis])
        index_map = index_map @ np.linalg.inv(one_pass)
    return np.array(rows)


def _resample_lines(data: Tensor, axis: int, row: np.ndarray, n_out: int) -> Tensor:
    """Along `axis`, the output at index i = (z, y, x) is `data` at position `row` · (i, 1)."""
    lines = data.movedim(axis, -1)
    n_outer, n_inner, n_in = lines.shape
    frequency, analysis = _analysis(n_in)
    stride = max(1.0, abs(row[axis]))
    if axis == 0:
        analysis = analysis * torch.sinc(frequency * stride) / torch.sinc(frequency)  # a thicker slice
    else:
        kept = frequency * stride <= 0.5 + 1e-4
        frequency, analysis = frequency[kept], analysis[:, kept]

    def waves(n: int, step: float, start: float = 0) -> Tensor:
        position = start + step * torch.arange(n, dtype=torch.float64)
        return torch.exp(2j * torch.pi * position[:, None] * frequency).to(torch.complex64)

    outer_step, inner_step = np.delete(row[:3], axis)
    outer_shift, inner_shift = waves(n_outer, outer_step)[:, None], waves(n_inner, inner_step)
    analysis = torch.view_as_real(analysis.to(torch.complex64)).flatten(1)
    synthesis = torch.view_as_real(waves(n_out, row[axis], row[3]).conj_physical()).flatten(1).T

    result = torch.empty(n_outer, n_inner, n_out)
    n_planes = max(1, CHUNK // (n_inner * n_in))
    for start in range(0, n_outer, n_planes):
        planes = slice(start, start + n_planes)
        spectrum = lines[planes].float().contiguous().nan_to_num(0, 0, 0) @ analysis
        spectrum.view(torch.complex64).mul_(outer_shift[planes]).mul_(inner_shift)
        torch.matmul(spectrum, synthesis, out=result[planes])
    return result.movedim(-1, axis)


def _analysis(n: int) -> tuple[Tensor, Tensor]:
    """Frequencies (f,) in cycles per sample, and the matrix (n, f) from a real line to their amplitudes."""
    period = (n + N_BRIDGE) | 1  # odd, so that there is no ambiguous Nyquist term
    rise = torch.sin(torch.linspace(0, torch.pi / 2, period - n + 2)[1:-1]).square()
    bridged = torch.eye(n, period, dtype=torch.float64)
    bridged[0, n:] += rise
    bridged[-1, n:] += 1 - rise
    analysis = torch.fft.rfft(bridged, norm="forward")
    analysis[:, 1:] *= 2  # for the negative frequencies
    return torch.fft.rfftfreq(period, dtype=torch.float64), analysis
