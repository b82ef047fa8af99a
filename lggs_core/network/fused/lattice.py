"""Latent pixels along one flat axis, so that a filter's tap or a window's neighbour is a fixed offset.

A fused code is (2 · channel, image, pixel). Pixels run down each column of the latent grid and on through a
few spare ones, where a code is zero. Columns, because `SenseOperator.normal` has them contiguous too.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lggs_core.network.fused.jit import Array, get, kernel, put


class Lattice:
    def __init__(self, shape: tuple[int, ...], filter_size: int, window: int) -> None:
        self.shape, self.latent_shape = shape, tuple((n + 1) // 2 for n in shape)
        (rows, columns), margin = self.latent_shape, filter_size // 2
        self.pitch = rows + max(margin, window - 1)
        self.n_pixels = -(-columns * self.pitch // 32) * 32
        pixel = torch.arange(self.n_pixels)
        self.is_live = ((pixel % self.pitch < rows) & (pixel // self.pitch < columns)).float()

        # With stride two, a tap meets one of the four phases of the padded image, each a flat grid like ours.
        self.phase_length = self.n_pixels + (margin + 1) * self.pitch

        def place(row: Tensor, column: Tensor) -> Tensor:
            return (row % 2 * 2 + column % 2) * self.phase_length + column // 2 * self.pitch + row // 2

        self.places = place(torch.arange(shape[0]) + margin, torch.arange(shape[1])[:, None] + margin)
        self.taps = place(torch.arange(filter_size)[:, None], torch.arange(filter_size)).flatten()

        self.neighbours = (torch.arange(window)[:, None] + self.pitch * torch.arange(window)).flatten()
        rimmed = torch.arange(self.n_pixels + int(self.neighbours[-1]))
        row, column = rimmed % self.pitch - window // 2, rimmed // self.pitch - window // 2
        self._wrapped = column % columns * self.pitch + row % rows

    def unfold(self, image: Tensor, dtype: torch.dtype) -> Tensor:
        """The patches (2 · tap, image, pixel) of complex images (image, row, column)."""
        return _Unfold.apply(image, self, dtype)

    def fold(self, patches: Tensor) -> Tensor:
        """The adjoint of `unfold`."""
        return _Fold.apply(patches, self)

    def with_rim(self, flat: Tensor) -> Tensor:
        """(..., pixel) continued circularly, so that pixel + `neighbours` is that pixel's window."""
        return flat if len(self.neighbours) == 1 else flat.index_select(-1, self._wrapped)

    def flatten(self, grid: Tensor, spare: float = 0) -> Tensor:
        """(..., row, column) of the latent grid to (..., pixel), with `spare` in the spare pixels."""
        columns = F.pad(grid.mT, (0, self.pitch - grid.shape[-2]), value=spare).flatten(-2)
        return F.pad(columns, (0, self.n_pixels - columns.shape[-1]), value=spare).contiguous()

    def unflatten(self, flat: Tensor) -> Tensor:
        rows, columns = self.latent_shape
        return flat[..., : columns * self.pitch].unflatten(-1, (columns, -1))[..., :rows].mT


lattice_of = lru_cache(8)(Lattice)


class _Unfold(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, image: Tensor, lattice: Lattice, dtype: torch.dtype) -> Tensor:
        ctx.lattice = lattice
        patches = torch.empty(2 * len(lattice.taps), len(image), lattice.n_pixels, dtype=dtype)
        pixels = image.mT.resolve_conj().contiguous()
        _unfold(pixels, lattice.places, lattice.taps, 4 * lattice.phase_length, patches)
        return patches

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.lattice.fold(gradient), None, None


class _Fold(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, patches: Tensor, lattice: Lattice) -> Tensor:
        ctx.lattice, ctx.dtype = lattice, patches.dtype
        image = torch.empty(patches.shape[1], *lattice.shape[::-1], dtype=torch.cfloat)
        _fold(patches.contiguous(), lattice.places, lattice.taps, 4 * lattice.phase_length, image)
        return image.mT

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.lattice.unfold(gradient, ctx.dtype), None


@kernel
def _unfold(images: Array, places: Array, taps: Array, length: int, patches: Array) -> None:
    phases = np.zeros((2, length), patches.dtype)
    real, imaginary = phases[0], phases[1]
    for image in range(len(images)):
        for column in range(places.shape[0]):
            for row in range(places.shape[1]):
                place, value = np.uint64(places[column, row]), images[image, column, row]
                put(real, place, value.real)
                put(imaginary, place, value.imag)
        for index in range(len(patches)):
            patch, source = patches[index, image], phases[index // len(taps), taps[index % len(taps)] :]
            for p in range(len(patch)):
                patch[p] = source[p]


@kernel
def _fold(patches: Array, places: Array, taps: Array, length: int, images: Array) -> None:
    for image in range(len(images)):
        phases = np.zeros((2, length), np.float32)
        for index in range(len(patches)):
            patch, total = patches[index, image], phases[index // len(taps), taps[index % len(taps)] :]
            for p in range(len(patch)):
                total[p] += get(patch, p)
        for column in range(places.shape[0]):
            for row in range(places.shape[1]):
                place = np.uint64(places[column, row])
                images[image, column, row] = complex(phases[0, place], phases[1, place])
