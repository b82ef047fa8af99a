"""The encoding operator E = mask · Fourier transform · coil maps."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from lggs_core.fourier import PLANE, fft, ifft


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
        return self.mask[:, None] * fft(self._spread(image))

    def adjoint(self, kspace: Tensor) -> Tensor:
        return self._combine(ifft(self.mask[:, None] * kspace))

    def normal(self, image: Tensor) -> Tensor:
        """EᴴE. A mask is a circular convolution, so it needs no shifts and skips a whole readout."""
        dim = (-2,) if self.mask.shape[-1] == 1 else PLANE
        kspace = torch.fft.fftn(self._spread(image), dim=dim) * self._shifted_mask
        return self._combine(torch.fft.ifftn(kspace, dim=dim))

    @cached_property
    def _shifted_mask(self) -> Tensor:
        return torch.fft.ifftshift(self.mask[:, None], PLANE).to(self.maps.dtype)

    @cached_property
    def _conjugate_maps(self) -> Tensor:
        return self.maps.conj().resolve_conj()

    def _spread(self, image: Tensor) -> Tensor:
        coil_images = self.maps * image[:, :, None]
        return coil_images.sum(1) if self.maps.shape[1] > 1 else coil_images.squeeze(1)

    def _combine(self, coil_images: Tensor) -> Tensor:
        return (self._conjugate_maps * coil_images[:, None]).sum(2)


def subtract_mean(adjoint: Tensor, operator: SenseOperator) -> tuple[Tensor, Tensor]:
    """ỹ = Eᴴy − μ EᴴE 1, and the least-squares μ (plane, set, 1, 1), which is added back to the result."""
    response = operator.normal(torch.ones_like(adjoint))
    mean = adjoint.sum(PLANE, keepdim=True) / response.real.sum(PLANE, keepdim=True).clamp_min(1)
    mean[:, 1:] = 0  # a second set holds a folded rim, not a head
    return adjoint - operator.normal(mean.expand_as(adjoint)), mean


def solve(adjoint: Tensor, operator: SenseOperator, n_steps: int, damping: float = 1e-3) -> Tensor:
    """Plain SENSE: (EᴴE + damping)⁻¹ Eᴴy by conjugate gradients, each plane on its own."""

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a.conj() * b).real.sum((1, 2, 3), keepdim=True).clamp_min(1e-30)

    image, residual, direction = torch.zeros_like(adjoint), adjoint, adjoint
    for _ in range(n_steps):
        response = operator.normal(direction) + damping * direction
        energy = dot(residual, residual)
        step = energy / dot(direction, response)
        image, residual = image + step * direction, residual - step * response
        direction = residual + dot(residual, residual) / energy * direction
    return image


def merge_sets(image: Tensor) -> Tensor:
    """(plane, set, row, column) to (plane, row, column): all the energy, with the first set's phase."""
    if image.shape[1] == 1:
        return image[:, 0]
    return torch.polar(image.abs().square().sum(1).sqrt(), image[:, 0].angle())
