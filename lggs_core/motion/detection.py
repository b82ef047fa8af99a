"""Whether a scan may have moved, judged before the network runs and at a small share of its cost."""

from dataclasses import replace

import torch
from torch import Tensor

from lggs_core.fourier import resize
from lggs_core.kspace import KSpace
from lggs_core.misfit import Misfit, interior, misfit, sample_energy
from lggs_core.problem import Encoding
from lggs_core.sense import SenseOperator, solve

N_LINES, N_COLUMNS = 128, 32
N_PLANES = 8
"""Of a 3D scan."""

N_STEPS = {True: 12, False: 30}
"""With and without calibration lines. What a solve leaves unfinished would look like misfit."""


def linear_misfits(encoding: Encoding, noise_std: float, is_3d: bool, has_centre: bool) -> list[Misfit]:
    """What plain SENSE leaves of the centre of k-space, for each slice, or once for a 3D scan."""
    kspace, maps = encoding.kspace, encoding.maps
    if is_3d:
        some = torch.linspace(0, len(maps) - 1, N_PLANES + 2)[1:-1].long().unique()
        kspace, maps = KSpace(kspace.samples[some], kspace.mask[some]), maps[some]
    shape = tuple(map(min, kspace.mask.shape[1:], (N_LINES, N_LINES if is_3d else N_COLUMNS)))
    centre = KSpace.from_dense(kspace.central(shape) / noise_std, resize(kspace.mask, shape))
    encoding = replace(encoding, kspace=centre, maps=maps)

    def unexplained(planes: slice, operator: SenseOperator) -> Tensor:
        data = encoding.data(planes)
        return operator.residual(solve(operator.adjoint(data), operator, N_STEPS[has_centre]), data).cpu()

    counted = centre.mask & interior(torch.ones(shape, dtype=torch.bool))
    terms = torch.cat([*encoding.map(unexplained)]), sample_energy(centre, 1), 1
    residual, signal, n_samples = (
        (counted * each).sum(0)[None] if is_3d else (counted * each).sum(2)[:, None] for each in terms
    )
    usual = float(signal.sum((1, 2)).mean())
    return [misfit(*slab, kspace.n_coils, usual) for slab in zip(residual, signal, n_samples, strict=True)]
