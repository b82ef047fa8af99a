"""A volume and its reference lines in the same virtual coils."""

from dataclasses import replace

from gadgets.items import Measurement
from lggs_core.compression import coil_basis
from lggs_core.espirit import CALIBRATION_SIZE


def compress(measurement: Measurement, n_coils: int) -> Measurement:
    # The basis depends on the reference lines alone, so volumes that share them can share maps.
    lines = measurement.reference.kspace
    basis = coil_basis(lines.central((CALIBRATION_SIZE, CALIBRATION_SIZE)).flatten(2), n_coils)
    kspace = measurement.kspace.mix_coils(basis)
    lines = kspace if lines is measurement.kspace else lines.mix_coils(basis)
    return replace(measurement, kspace=kspace, reference=replace(measurement.reference, kspace=lines))
