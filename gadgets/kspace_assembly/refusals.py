"""Scans that are no Cartesian images, whether or not their headers admit it."""

import re
from dataclasses import replace

import numpy as np
from torch import Tensor

from gadgets.kspace_assembly.units import in_millimetres
from gadgets.scan import flags
from gadgets.scan.header import Encoding, Header, Space
from lggs_core.errors import LggsError

MULTIBAND_PARAMETER = re.compile(
    rb"<name>\s*(?:multi_?band|mb|sms|slice_?acc[a-z]*)[_ ]?factor\s*</name>\s*<value>\s*(?:[2-9]|1\d)", re.I
)


def usable_encoding(header: Header, number: int) -> Encoding:
    """The encoding that a line refers to. What its recon space leaves out is as encoded."""
    if number >= len(header.encodings):
        raise LggsError(
            f"encoding_space_ref is {number}, but the header has {len(header.encodings)} encodings"
        )
    encoding = header.encodings[number]
    description = encoding.trajectory_description or "cartesian"
    if encoding.trajectory == "epi" or "epi" in description:
        raise LggsError("the header describes an EPI trajectory, and EPI is not supported")
    is_unspecified = encoding.trajectory == "other" and "cartesian" in description
    if encoding.trajectory not in (None, "cartesian") and not is_unspecified:
        raise LggsError(f"the scan is not Cartesian: the header's trajectory is {encoding.trajectory!r:.40}")
    if encoding.multiband_factor > 1:
        raise LggsError("the header's multiband_factor is above 1, and simultaneous slices are not supported")
    encoded, recon = in_millimetres(encoding.encoded), in_millimetres(encoding.recon)
    for name, values in (("matrixSize", encoded.matrix), ("fieldOfView_mm", encoded.fov_mm)):
        for axis, value in zip("yx", values[1:], strict=True):
            if value <= 0:
                raise LggsError(f"the header's encodedSpace.{name}.{axis} is missing or not positive")
    if min(*recon.fov_mm, *encoded.fov_mm) < 0:
        raise LggsError("the header's fieldOfView_mm is negative")
    fov_mm = tuple(given or other for given, other in zip(recon.fov_mm, encoded.fov_mm, strict=True))
    matrix = tuple(
        given or max(1, round(n * fov / (encoded_fov or 1)))
        for given, n, fov, encoded_fov in zip(
            recon.matrix, encoded.matrix, fov_mm, encoded.fov_mm, strict=True
        )
    )
    return replace(encoding, encoded=encoded, recon=Space(matrix=matrix, fov_mm=fov_mm))


def refuse_multiband_parameter(header: Header) -> None:
    """Converters that predate the header's multiband element give the factor as a user parameter."""
    if MULTIBAND_PARAMETER.search(header.xml):
        raise LggsError(
            "a user parameter gives a multiband factor, and simultaneous slices are not supported"
        )


def refuse_stored_trajectory(headers: np.ndarray, encoding: Encoding) -> None:
    if encoding.trajectory == "other" and headers["trajectory_dimensions"].any():
        raise LggsError(
            "the scan is not Cartesian: the header's trajectory is 'other', and the lines store one"
        )


def no_lines(dropped_flags: set[int]) -> LggsError:
    if not dropped_flags:
        return LggsError("the scan has no readouts")
    kinds = " or ".join(f"{flags.NOT_IMAGE_DATA[flag]} (flag {flag})" for flag in sorted(dropped_flags))
    return LggsError(f"the scan has no imaging data: every readout is flagged as {kinds}")


def refuse_mixed_polarity(headers: np.ndarray) -> None:
    """`headers` are those of one image. Bipolar echoes pass, since each is an image of its own."""
    is_reversed = flags.has(headers, flags.REVERSED)
    if is_reversed.any() and not is_reversed.all():
        raise LggsError(
            "one image mixes forward and reversed readouts, as EPI does, and EPI is not supported"
        )


def refuse_decay(power: np.ndarray) -> None:
    """Refuse a scan whose strongest line (sample,) starts at its peak instead of rising to an echo."""
    if power.argmax() <= len(power) // 50 and power.max() > 20 * np.median(power[len(power) // 2 :]):
        raise LggsError(
            "the readouts decay from their first sample: spectroscopy or a centre-out trajectory, "
            "not Cartesian imaging"
        )


def refuse_radial(energy: np.ndarray, weakest: Tensor) -> None:
    """Refuse lines that all cross the centre of k-space.

    `energy` is that of each phase-encoding step, and `weakest` (line, coil, column) are the weakest steps.
    Cartesian lines are alike in energy only when noise rules them, and noise has no peak.
    """
    if len(energy) < 8 or np.quantile(energy, 0.1) < 0.1 * energy.max() or weakest.shape[-1] < 16:
        return
    power = np.sort(np.square(weakest.abs().double().numpy()).sum(1), axis=1)
    peak = power[:, -(power.shape[1] // 16) :]
    if np.median(peak.sum(1) - power.sum(1) / 2) > 0:
        raise LggsError(
            "the scan is not Cartesian, whatever its header says: every line has a peak of like energy, "
            "as radial spokes do"
        )
