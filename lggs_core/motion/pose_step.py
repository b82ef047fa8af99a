"""The linear problem of the poses."""

import torch
from torch import Tensor

from lggs_core.fourier import fft, ifft
from lggs_core.motion.model import Model
from lggs_core.motion.poses import rates_of_change
from lggs_core.motion.slab import axes

USUAL_MOVE, AT_REST = 0.03, 0.1
"""Millimetres or degrees, from one shot to the next."""

LONGEST_STEP = 4


class PoseStep:
    """The change of all poses that best explains a residual, to first order about an `image`."""

    def __init__(self, model: Model, image: Tensor, poses: Tensor, variance: Tensor) -> None:
        """`poses` are those so far, less any that are expected. `variance` is that of a sample's residual."""
        slab, (n_shots, n_parameters) = model.slab, poses.shape
        spectrum = fft(image, slab.dims)
        waves = (2j * torch.pi * step / len(step) for step in axes(slab.shape))
        slopes = [ifft(spectrum * wave, slab.dims) for wave in waves]
        columns = [model.operator.forward(-change) for change in rates_of_change(slopes, slab.spacing_mm)]
        self._jacobian = _real(torch.stack(columns, 1), 2)
        self._shot, self._weights, self._poses = slab.shot, model.weights, poses
        blocks = self._by_shot(self._weights * self._jacobian @ self._jacobian.mT)
        # A head mostly rests, and then moves at once: total variation, by reweighted squares.
        differences = torch.eye(n_shots).diff(dim=0)
        sizes = ((differences @ poses).square().sum(1, keepdim=True) + AT_REST**2).sqrt()
        smoothness = (
            variance / USUAL_MOVE * (differences.T @ (differences / sizes) + 0.01 * torch.eye(n_shots))
        )
        self._smoothness = torch.kron(smoothness, torch.eye(n_parameters))
        self._inverse = (torch.block_diag(*blocks) + self._smoothness).double().inverse().float()

    def change(self, residual: Tensor) -> Tensor:
        pull = self._inverse @ self._smoothness @ self._poses.flatten()
        step = self._step(residual) - pull.view_as(self._poses)
        return step.nan_to_num().clamp(-LONGEST_STEP, LONGEST_STEP)

    def rest(self, residual: Tensor) -> Tensor:
        """What the step leaves of `residual` (line, coil, x)."""
        explained = self._step(residual)[self._shot, None] @ self._jacobian
        return residual - torch.view_as_complex(explained.view(*residual.shape, 2))

    def _step(self, residual: Tensor) -> Tensor:
        gradient = self._by_shot(self._jacobian @ _real(self._weights * residual, 1)[..., None])
        return (self._inverse @ gradient.flatten()).view_as(self._poses)

    def _by_shot(self, terms: Tensor) -> Tensor:
        return terms.new_zeros(len(self._poses), *terms.shape[1:]).index_add_(0, self._shot, terms)


def _real(array: Tensor, first: int) -> Tensor:
    return torch.view_as_real(array.contiguous()).flatten(first)
