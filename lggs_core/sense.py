"""The encoding operator E = mask · Fourier transform · coil maps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from lggs_core.fourier import PLANE, centring_ramps, convolution_length, fft, ifft

BAND_BYTES = 2**21
"""Of coil images that stay in a core's cache."""


@dataclass(frozen=True, eq=False)
class SenseOperator:
    """From images (plane, set, row, column) to k-space (plane, coil, row, column).

    There is one set of maps, or two when the head is larger than the field of view.
    """

    maps: Tensor
    """(plane, set, coil, row, column)."""

    mask: Tensor
    """(plane, row, column), bool; a single column if the readout is whole."""

    def forward(self, image: Tensor) -> Tensor:
        return self.mask[:, None] * fft(_spread(self.maps, image))

    def adjoint(self, kspace: Tensor) -> Tensor:
        return _combine(self.maps.conj(), ifft(self.mask[:, None] * kspace))

    def residual(self, image: Tensor, kspace: Tensor, unit: float = 1) -> Tensor:
        """(plane, row, column): |y − E x|² / unit², summed over the coils.

        Phase ramps centre the transform, since shifting every coil's image would take most of the time.
        """
        before, after = (ramp.to(image) / unit for ramp in centring_ramps(tuple(image.shape[2:])))
        error = torch.fft.fft2(_spread(self.maps, image * before), norm="ortho").addcmul_(
            kspace, after, value=-1
        )
        return torch.add(*torch.view_as_real(error).square_().sum(1).unbind(-1)) * self.mask

    def normal(self, image: Tensor) -> Tensor:
        """EᴴE. It is fastest on an image that is stored `by_column`, as its result is."""
        return _SelfAdjoint.apply(image, self._normal)

    def _normal(self, image: Tensor) -> Tensor:
        """A mask is a circular convolution, so it needs no shifts and skips a whole readout.

        Everything is transposed, because a transform along the contiguous axis is several times faster. The
        way back is conjugated, Sᴴ F⁻¹ k = conj(Sᵀ F conj(k)), so that one copy of the maps serves both ways.
        """
        dim = (-1,) if self._has_whole_readout else PLANE
        images, parts = self._transposed(image).split(self._bands[0].shape[-2], -2), []
        for maps, band in zip(self._bands, images, strict=True):
            kspace = torch.fft.fftn(_spread(maps, band), dim=dim)
            torch.view_as_real(kspace).mul_(self._transfer)
            parts.append(_combine(maps, torch.fft.fftn(kspace, dim=dim)))
        return torch.cat(parts, -2)[..., : image.shape[-2]].conj_physical().mT

    @property
    def _has_whole_readout(self) -> bool:
        return self.mask.shape[-1] == 1

    @cached_property
    def _n_rows(self) -> int:
        """With any zeros that make the transform quicker."""
        return convolution_length(self.mask.shape[1]) if self._has_whole_readout else self.mask.shape[1]

    def _transposed(self, array: Tensor) -> Tensor:
        n_zeros = self._n_rows - array.shape[-2]
        return (F.pad(array.mT, (0, n_zeros)) if n_zeros else array.mT).contiguous()

    @cached_property
    def _bands(self) -> list[Tensor]:
        """The transposed maps. A whole readout leaves columns independent, so a CPU takes a few at a time."""
        maps = self._transposed(self.maps)
        n_bands = -(-maps.nbytes // BAND_BYTES) if self._has_whole_readout and maps.is_cpu else 1
        return [band.contiguous() for band in maps.chunk(n_bands, -2)]

    @cached_property
    def _transfer(self) -> Tensor:
        """(plane, 1, column, row, part): what masks and conjugates a spectrum, neither centred nor scaled."""
        transfer = torch.fft.ifftshift(self.mask.mT[:, None], PLANE).to(self.maps.real.dtype)
        if (n := self._n_rows) != transfer.shape[-1]:  # the same point spread function, repeated
            lags = torch.fft.ifftshift(torch.arange(n, device=transfer.device) - n // 2)
            transfer = torch.fft.fft(torch.fft.ifft(transfer)[..., lags % transfer.shape[-1]]).real
        return torch.stack([transfer, -transfer], -1) / transfer[0].numel()


class _SelfAdjoint(torch.autograd.Function):
    """The gradient of such an operator is the operator, so nothing need be kept for it."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, operator: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.operator = operator
        return operator(image)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.operator(gradient), None


def _spread(maps: Tensor, image: Tensor) -> Tensor:
    coil_images = maps[:, 0] * image[:, :1]
    return coil_images.addcmul_(maps[:, 1], image[:, 1:]) if maps.shape[1] > 1 else coil_images


def _combine(maps: Tensor, coil_images: Tensor) -> Tensor:
    return (maps * coil_images[:, None]).sum(2)


def narrowest(mask: Tensor) -> Tensor:
    """A single column of `mask` (plane, row, column) if every line that it has is whole."""
    return mask[..., :1] if torch.equal(mask.any(-1), mask.all(-1)) else mask


def by_column(image: Tensor) -> Tensor:
    """The same values, with each column contiguous in memory."""
    return image.mT.contiguous().mT


def subtract_mean(adjoint: Tensor, operator: SenseOperator) -> tuple[Tensor, Tensor]:
    """ỹ = Eᴴy − μ EᴴE 1, and the least-squares μ (plane, set, 1, 1), which is added back to the result."""
    response = operator.normal(torch.ones_like(adjoint))
    mean = adjoint.sum(PLANE, keepdim=True) / response.real.sum(PLANE, keepdim=True).clamp_min(1)
    mean[:, 1:] = 0  # a second set holds a folded rim, not a head
    return adjoint - operator.normal(mean.expand_as(adjoint)), mean


def solve(adjoint: Tensor, operator: SenseOperator, n_steps: int, damping: float = 1e-3) -> Tensor:
    """Plain SENSE: (EᴴE + damping)⁻¹ Eᴴy."""
    return conjugate_gradients(lambda x: operator.normal(x) + damping * x, adjoint, n_steps)


def conjugate_gradients(matrix: Callable[[Tensor], Tensor], right: Tensor, n_steps: int) -> Tensor:
    """x with `matrix`(x) = `right` (plane, set, row, column), each plane on its own."""

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a.conj() * b).real.sum((1, 2, 3), keepdim=True).clamp_min(1e-30)

    x, residual, direction = torch.zeros_like(right), right, right
    for _ in range(n_steps):
        response = matrix(direction)
        energy = dot(residual, residual)
        step = energy / dot(direction, response)
        x, residual = x + step * direction, residual - step * response
        direction = residual + dot(residual, residual) / energy * direction
    return x


def merge_sets(image: Tensor) -> Tensor:
    """(plane, set, row, column) to (plane, row, column): all the energy, with the first set's phase."""
    if image.shape[1] == 1:
        return image[:, 0]
    return torch.polar(image.abs().square().sum(1).sqrt(), image[:, 0].angle())
