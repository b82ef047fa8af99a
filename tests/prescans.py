"""Simulated scans through an array that shades, and prescans laid out like Siemens' adjustment scan."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np

from tests import raw_scans
from tests.raw_scans import Protocol, bit, coil_mixing, simulate

ID = "1234_5678_9012_3"
NOISE, PRESCAN = 19, 29
SAGITTAL = ((1, 0, 0), (0, -1, 0), (0, 0, -1))
COARSE = Protocol(
    matrix=(32, 32, 64),
    fov_mm=(240, 240, 480),
    recon_matrix=(32, 32, 32),
    recon_fov_mm=(240, 240, 240),
    cut_y=(8, 8),
    cut_z=(8, 8),
    directions=SAGITTAL,
    centre_mm=(0, 0, 0),
    measurement_id=ID,
    seed=1,
)


def shading(at):
    """Brightest at the patient's left and at the rim. The slopes differ, so that any mirror shows."""
    return np.exp(at @ (0.006, -0.003, 0.002) + np.square(at).sum(-1).clip(max=1e4) / 1e4)


def shaded(protocol=None, **changes):
    even = raw_scans._sensitivities
    with patch.object(raw_scans, "_sensitivities", lambda at, n_coils: even(at, n_coils) * shading(at)):
        return simulate(protocol, **changes)


def adjustment(protocol=COARSE, **changes):
    """Noise, then the array's and the body coil's lines in turn, as sets 0 and 1. Its contrast is flat."""
    p, sharp = replace(protocol, **changes), raw_scans.truth
    with patch.object(raw_scans, "truth", lambda *arguments: np.tanh(3 * sharp(*arguments))):
        array, body = shaded(p), simulate(p, n_coils=2).with_headers(set=1)
    body = body.with_data(
        lambda readout: 1e-4 * np.linalg.solve(coil_mixing(2), readout)
    )  # so that it is even
    scan = (array + body)[np.argsort(np.tile(np.arange(len(array.headers)), 2), kind="stable")]
    sets = "<set><minimum>0</minimum><maximum>1</maximum></set>"
    return scan.with_xml("(?=</encodingLimits>)", sets).with_headers(
        scan_counter=np.arange(len(scan.headers))
    )


def naming(scan, measurement_id=ID):
    return scan.naming_noise(measurement_id).with_xml("Noise(?=</dependencyType>)", "SenMap")


def with_lines_of(prescan, scan):
    """The scan after the prescan's lines, which are flagged and have an encoding of their own."""
    lines = prescan[~prescan.flagged(NOISE)].with_headers(flags=bit(PRESCAN), encoding_space_ref=1)
    encoding = prescan.xml[prescan.xml.index("<encoding>") : prescan.xml.index("<sequenceParameters>")]
    return (scan[:0] + lines + scan).with_xml("(?=<sequenceParameters>)", encoding)
