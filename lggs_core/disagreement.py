"""Where new data disagree with the prior."""

import torch
from scipy import ndimage
from torch import Tensor

from lggs_core.inference import Prior
from lggs_core.problem import Problem
from lggs_core.sense import SenseOperator, solve

N_STEPS = 15
SHADING_MM = 20


def disagreement(problem: Problem, prior: Prior, image: Tensor, spacing_mm: tuple[float, ...]) -> Tensor:
    """(plane, row, column): the least change to the prior that the measured lines call for.

    It is a linear solve on the data, so it shows a change even if the network has hidden it. The
    reconstructed `image` lends the prior only its phase and its coil shading. Positive is brighter now.
    """

    def shading(magnitude: Tensor) -> Tensor:
        sigma = [SHADING_MM / mm for mm in spacing_mm]
        return torch.from_numpy(
            ndimage.gaussian_filter((magnitude * prior.valid).numpy(), sigma, axes=(1, 2))
        )

    now, before = image.abs() / problem.scale, prior.image.abs()
    expected = torch.where(prior.valid, before * shading(now) / shading(before).clamp_min(1e-3), now)
    encoding = problem.encoding

    def change(planes: slice, operator: SenseOperator) -> Tensor:
        adjoint = problem.adjoint(planes, operator)
        phase, guess = image[planes].sgn().to(encoding.device), torch.zeros_like(adjoint)
        guess[:, 0] = expected[planes].to(encoding.device) * phase
        step = solve(adjoint - operator.normal(guess), operator, N_STEPS, damping=0.02)
        return (step[:, 0] * phase.conj()).real.cpu()

    return torch.cat([*encoding.map(change)]) * prior.valid * problem.scale
