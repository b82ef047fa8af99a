"""A volume by L1-wavelet compressed sensing, plane by plane."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gadgets.context import Context
from gadgets.finishing import finish, unguided_provenance
from gadgets.items import Calibrated, Reconstruction
from lggs_core.compressed_sensing import l1_wavelet
from lggs_core.espirit import low_resolution
from lggs_core.inference import Solution
from lggs_core.normalisation import intensity_scale
from lggs_core.sampling import is_fully_sampled


def reconstruct(
    item: Calibrated, weight: float, n_iterations: int, context: Context
) -> Iterator[Reconstruction]:
    measurement, kspace = item.measurement, item.measurement.kspace
    is_whole = is_fully_sampled(kspace.mask)
    if is_whole:
        weight, n_iterations = 0, 1

    def blur(block: Tensor) -> Tensor:
        return torch.stack([low_resolution(acs, kspace.mask.shape[1:]).abs().norm(dim=0) for acs in block])

    blurred = blur(item.acs)
    scale = intensity_scale(blurred) or 1
    if not measurement.reference.is_own:  # another contrast says nothing of this one's brightness
        blurred = blur(kspace.central(item.acs.shape[2:])) * measurement.nominal_acceleration

    def planes() -> Iterator[Solution]:
        for n, (mask, acs) in enumerate(zip(kspace.mask, item.acs, strict=True)):
            data = kspace.dense(slice(n, n + 1))[0]
            image, residual = l1_wavelet(data / scale, mask, acs / scale, weight, n_iterations)
            yield Solution(scale * image[None], residual[None] * (scale / measurement.noise_std) ** 2)
            context.progress("Compressed sensing", n + 1, len(item.acs))

    method = "coil combination" if is_whole else "L1-wavelet compressed sensing"
    provenance = unguided_provenance(measurement, method, "this pipeline uses no prior")
    return finish(planes(), measurement, provenance, blurred, is_completed=False)
