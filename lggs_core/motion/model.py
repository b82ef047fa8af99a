"""The linear problem of a slab whose poses are known."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import torch
from torch import Tensor

from lggs_core.calibration import estimate_maps
from lggs_core.fourier import fft, hann, ifft, resize
from lggs_core.motion.operator import MovedOperator, coil_mixing
from lggs_core.motion.slab import Slab, broadcast, radius
from lggs_core.normalisation import tissue_outline
from lggs_core.sense import conjugate_gradients

AIR = 0.05
"""How bright air may become, relative to tissue."""

KNEE, SLOPE = 12, -0.2
"""Of the spectrum. A head's true slope is steeper, but would converge too slowly."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate:
    """What is known so far of a slab's motion."""

    poses: Tensor
    """(shot, parameter)."""

    weights: Tensor
    """(shot,): one, or less for a shot that no pose explains."""

    acs: Tensor
    """(coil, *block): the calibration block in k-space, as if the head had kept the pose zero."""

    own_block: tuple[int, ...] | None
    """The most that the slab's own lines can give of it. None for a separate reference scan."""

    n_sets: Literal["auto", "1"]


class Model:
    """y = E x with x = L u, where L gives white noise the outline and the spectrum of a head."""

    def __init__(self, slab: Slab, estimate: Estimate) -> None:
        self.slab, acs = slab, estimate.acs
        planes = ifft(resize(acs, slab.shape[-1:]), (-1,)).movedim(-1, 0) if slab.is_3d else acs[None]
        self.maps = slab.upsampled(estimate_maps(planes, 1, 0.02, estimate.n_sets, acs.device))
        outline = reduce(torch.hypot, (blurred(coil, slab.shape).abs() for coil in acs))
        tissue = tissue_outline(outline)
        self._outline = tissue.clamp_min(AIR)
        self._spectrum = (1 + (radius(slab.shape) / KNEE) ** 2) ** SLOPE
        self.weights = estimate.weights[slab.shot, None, None]
        mixing = coil_mixing(self.maps[:, 0], tissue, slab.spacing_mm)
        self.operator = MovedOperator(slab, self.maps, estimate.poses, mixing)

    def solve(
        self,
        lines: Tensor,
        damping: float,
        n_steps: int,
        spectrum: Tensor | None = None,
        rest: Callable[[Tensor], Tensor] = lambda residual: residual,
    ) -> Tensor:
        """The x with the least Σ w |P (E x − y)|² + λ ‖u‖², for y = `lines` and the projector P = `rest`."""
        expected = self._spectrum if spectrum is None else spectrum
        dims, shape = self.slab.dims, self.maps.shape[1:]

        def image(u: Tensor) -> Tensor:
            return self._outline * ifft(expected * u.view(shape), dims)

        def back(residual: Tensor) -> Tensor:
            x = self.operator.adjoint(self.weights * rest(residual))
            return (expected * fft(self._outline * x, dims)).reshape(1, 1, 1, -1)

        def normal(u: Tensor) -> Tensor:
            return back(self.operator.forward(image(u))) + damping * u

        return image(conjugate_gradients(normal, back(lines), n_steps))

    def on_grid(self, image: Tensor, residual: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """What a still head would have given: samples (coil, sample) at whole `steps`, and their mask.

        `steps` (line, x, axis) is near where each sample lies. It brings along its `residual`, so that what
        the `image` does not explain is still there to be checked.
        """
        shape = torch.tensor(self.slab.shape)
        index = steps + shape // 2
        is_kept = ((index >= 0) & (index < shape)).all(-1) & self.slab.echo
        mask = torch.zeros(self.slab.shape, dtype=torch.bool)
        mask[index[is_kept].unbind(1)] = True
        slots = (mask.flatten().cumsum(0) - 1).view_as(mask)[index[is_kept].unbind(1)]
        rest = self.operator.in_head_frame(self.weights * residual).transpose(0, 1)[:, is_kept]
        samples = torch.stack([fft((maps * image).sum(0), self.slab.dims)[mask] for maps in self.maps])
        return samples.index_add_(1, slots, rest / slots.bincount()[slots]), mask


def blurred(block: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The image of `shape` of a central `block` of k-space, tapered against ringing."""
    window = math.prod(broadcast([hann(n, n) for n in block.shape]))
    return ifft(resize(block * window, shape), tuple(range(-len(shape), 0)))
