"""Fitting the deformation that the rigid motion leaves, as far as the images give evidence of one."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lggs_core.registration.deformation import N_TERMS, Deformation, monomials
from lggs_core.registration.refinement import OUTLIER, sample, sample_points, with_slopes
from lggs_core.registration.texture import FAINTEST, blur, texture
from lggs_core.registration.views import View, padded, prior_view, scan_view, voxels_per_cell
from lggs_core.volume import LowResImage, Volume

PLIANCY_MM = 1.5
"""The largest standard deviation that the coefficients are given before the images are seen."""

DETAIL_MM = 3.0
SETTLED_MM = 0.1
N_ROUNDS = 5
N_STEPS = 3


def best_deformation(prior: Volume, image: Volume, scan: LowResImage, transform: np.ndarray) -> Deformation:
    """From the magnitudes at `FINE_MM` of the prior and of the scan (`image`), and their rigid motion."""
    view = _sharpened(scan_view(image), scan)
    index = sample_points(view.head, 20_000)
    if not len(index):
        return Deformation(np.zeros((N_TERMS, 3)), view.grid.centre_mm)
    points_mm, target = view.grid.position_mm(index.numpy()), view.image[*index.T]
    cells_per_point = int(view.head.count_nonzero()) / voxels_per_cell(view.grid, scan) / len(index)

    found = Deformation(np.zeros((N_TERMS, 3)), points_mm.mean(0))
    for n_done in range(N_ROUNDS):  # the blur does not bend with the head, so the prior is blurred anew
        seen = prior_view(prior, scan, padded(view.grid, (2, 0, 0)), transform, found if n_done else None)
        step = _descend(_sharpened(seen, scan), target, points_mm, cells_per_point, found)
        found = replace(found, coefficients_mm=found.coefficients_mm + step.coefficients_mm)
        if step.size_mm(points_mm) < SETTLED_MM:
            break
    return found


def _sharpened(view: View, scan: LowResImage) -> View:
    """With the finest texture that the band holds: a difference in shading displaces whatever is broader."""
    image = blur(view.image, view.grid, view.grid.spacing_mm[1:].min() / 2)
    blurred_axes = [axis for axis, window in enumerate(scan.window) if (window < 1).any()]
    image = image - blur(image, view.grid, DETAIL_MM, blurred_axes or [1])
    return replace(view, image=texture(image, view.grid, DETAIL_MM, floor=FAINTEST))


def _descend(
    seen: View, target: Tensor, points_mm: np.ndarray, cells_per_point: float, start: Deformation
) -> Deformation:
    """What to add to `start`, by which the prior is `seen`, so that it shows `target` (point,) at the points.

    Gauss-Newton steps on Σ ρ(target − seen(p + u(p))) / σ² + |c|² / τ², for the coefficients c of u. The sum
    counts each resolution cell once, and σ² is the residual's variance: a stranger pulls only weakly.
    """
    fields, points = with_slopes(seen), torch.from_numpy(points_mm).float().T
    basis = torch.from_numpy(monomials(points_mm - start.centre_mm)).float().T  # (term, point)
    c = c_start = torch.from_numpy(start.coefficients_mm).float().T  # (3, term)
    for _ in range(N_STEPS):
        (sampled,) = sample(fields, seen.grid, np.eye(4)[None], points + (c - c_start) @ basis)
        residual, inside = target - sampled[0], sampled[1]
        variance = inside @ residual.square() / inside.sum().clamp(min=1) + 1e-4
        jacobian = (sampled[2:, None] * basis).flatten(0, 1)
        weighted = jacobian * (inside / (1 + (residual / OUTLIER).square()) * cells_per_point / variance)
        hessian = weighted @ jacobian.T
        c = _most_probable(hessian, weighted @ residual + hessian @ c.flatten()).view_as(c)
    return replace(start, coefficients_mm=(c - c_start).T.double().numpy())


def _most_probable(hessian: Tensor, pull: Tensor) -> Tensor:
    """(H + 1/τ²)⁻¹ b, for the τ up to `PLIANCY_MM` under which the images are likeliest.

    Between two raw scans of one scanner that τ is about zero, so noise does not bend a prior that fits.
    """
    strengths, modes = torch.linalg.eigh(hessian.double())
    pull = pull.double() @ modes
    tau_mm = PLIANCY_MM * torch.logspace(-2, 0, 41, dtype=torch.float64)[:, None]
    stiffness = strengths.clamp(min=0) + tau_mm**-2
    log_evidence = (pull.square() / stiffness - (stiffness * tau_mm**2).log()).sum(1)
    return (modes @ (pull / stiffness[log_evidence.argmax()])).float()
