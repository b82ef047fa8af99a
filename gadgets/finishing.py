"""The steps that every kind of reconstruction ends with."""

import torch
from torch import Tensor

from gadgets.items import Frame, Measurement
from gadgets.report import Provenance
from lggs_core.errors import LggsError
from lggs_core.kspace import to_volume
from lggs_core.partial_fourier import complete
from lggs_core.regrid import to_recon_grid
from lggs_core.sampling import effective_acceleration
from lggs_core.volume import Volume


def finish(planes: Tensor, measurement: Measurement, *, is_completed: bool) -> Volume:
    """A complex image (plane, row, column) as the volume that the scan asked for.

    `is_completed` says that the solver has filled in a one-sided mask itself. It never sees the asymmetric
    echo of a 3D scan, whose planes lie across the readout.
    """
    frame, mask = measurement.frame, measurement.kspace.mask
    if not torch.isfinite(planes).all():
        raise LggsError("the reconstruction is not finite, so no image was made")
    if not is_completed:
        planes = complete(complete(planes, mask.any((0, 2)), 1), mask.any((0, 1)), 2)
    return on_recon_grid(complete(planes, frame.echo, 0) if frame.is_3d else planes, frame)


def on_recon_grid(planes: Tensor, frame: Frame) -> Volume:
    image = to_volume(planes.to(torch.cfloat), frame.is_3d)
    return Volume(to_recon_grid(image, frame.grid, frame.recon_grid), frame.recon_grid)


def unguided_provenance(measurement: Measurement, method: str, because: str) -> Provenance:
    return Provenance(
        method=method,
        nominal_acceleration=float(measurement.nominal_acceleration),
        effective_acceleration=effective_acceleration(measurement.kspace.mask, measurement.frame.is_3d),
        retrospective=measurement.retrospective,
        unguided_because=because,
    )
