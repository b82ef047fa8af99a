"""The encoding operator of a head that moves among coils that do not.

A shot with the pose T r = R r + t measures

    y(k) = ∫ S(r) x(T⁻¹ r) exp(−i k·r) dr = exp(−i k·t) ∫ S(T r) x(r) exp(−i Rᵀk·r) dr

Over a few millimetres, an array's maps shifted are a mixture of themselves: S(T r) ≈ G S(r). So one
non-uniform transform of S x serves all shots, however many there are.
"""

import math

import finufft
import numpy as np
import torch
from torch import Tensor

from lggs_core.motion.poses import matrices, rates_of_change
from lggs_core.motion.slab import Slab

ACCURACY = 1e-3
RIDGE = 1e-4


class MovedOperator:
    """From images (set, *shape) to the lines (line, coil, x) of a `slab` whose shots have these `poses`."""

    def __init__(self, slab: Slab, maps: Tensor, poses: Tensor, mixing: Tensor) -> None:
        """`maps` are (coil, set, *shape), and `mixing` is their `coil_mixing`."""
        self.maps = maps
        moves = matrices(poses)[slab.shot]
        per_step = 2 * torch.pi / torch.tensor(slab.shape)
        k = slab.steps() * per_step / slab.spacing_mm
        turned = k @ moves[:, :-1, :-1] * slab.spacing_mm
        self.steps = turned / per_step
        """(line, x, axis): where each sample lies in the head's own k-space."""
        self._ramps = torch.exp(-1j * (k @ moves[:, :-1, -1:])).mT * slab.echo
        self._mixtures = torch.linalg.matrix_exp(torch.tensordot(poses.to(mixing), mixing, 1))[slab.shot]
        self._unit = math.prod(slab.shape) ** -0.5
        self._plan = finufft.Plan(2, slab.shape, eps=ACCURACY, dtype="complex64", nthreads=1, upsampfac=1.25)
        self._plan.setpts(*turned.flatten(0, 1).T.contiguous().numpy())

    def forward(self, image: Tensor) -> Tensor:
        coils = [self._plan.execute((each * image).sum(0).contiguous().numpy()) for each in self.maps]
        lines = torch.from_numpy(np.array(coils)).unflatten(1, self.steps.shape[:2]).transpose(0, 1)
        return self._mixtures @ lines * (self._ramps * self._unit)

    def adjoint(self, lines: Tensor) -> Tensor:
        image = torch.zeros_like(self.maps[0])
        for each, coil in zip(self.maps, self.in_head_frame(lines * self._unit).transpose(0, 1), strict=True):
            image.addcmul_(each.conj(), torch.from_numpy(self._plan.execute_adjoint(coil.flatten().numpy())))
        return image

    def in_head_frame(self, lines: Tensor) -> Tensor:
        """Without each shot's shift and mixture of coils. Its turn remains."""
        return self._mixtures.mH @ (lines * self._ramps.conj())


def coil_mixing(maps: Tensor, tissue: Tensor, spacing_mm: Tensor) -> Tensor:
    """(parameter, coil, coil): the D with D S ≈ ∂S(T r)/∂θ where there is `tissue`, so that G = exp(θ·D).

    `maps` are (coil, *shape). What changes all coils alike is the head's own phase, which moves with it.
    """
    slopes = torch.gradient(maps, dim=[*range(1, maps.ndim)])
    weighted = (maps * tissue).flatten(1)
    gram = weighted @ weighted.mH
    gram += (RIDGE * gram.trace() + 1e-12) * torch.eye(len(maps))
    mixing = []
    for change in rates_of_change(slopes, spacing_mm):
        change -= maps * (maps.conj() * change).sum(0)
        mixing.append(torch.linalg.solve(gram, (change * tissue).flatten(1) @ weighted.mH, left=False))
    return torch.stack(mixing)
