"""The matrix and fields of view of a scan: the header's, corrected by the data where they leave no doubt."""

from dataclasses import dataclass

import numpy as np

from gadgets.kspace_assembly.axes import Axis, Warn, find_axis
from gadgets.kspace_assembly.lines import LIMITS, STEP_1, STEP_2, Lines
from gadgets.kspace_assembly.readout import OVERHANG, ReadoutForm
from gadgets.scan import limits
from gadgets.scan.header import Encoding, Header, Space, is_siemens
from lggs_core.errors import LggsError


@dataclass(frozen=True, kw_only=True)
class Layout:
    encoding: Encoding
    partition: Axis
    phase: Axis
    encoded: Space
    """Of one slice or slab, without readout oversampling."""

    recon: Space

    @property
    def is_3d(self) -> bool:
        return self.partition.size > 1

    @property
    def n_columns(self) -> int:
        return self.encoded.matrix[2]


def find_layout(lines: Lines, arrived: np.ndarray, encoding: Encoding, header: Header, warn: Warn) -> Layout:
    """The layout of the lines that make up the images, of which some may be zeros."""
    numbers = arrived[lines.energy[arrived] > 0]
    forms = lines.forms_of(numbers)
    if len({form.n_encoded for form in forms}) > 1:
        raise LggsError("the imaging lines differ in number_of_samples, and pass encodedSpace.matrixSize.x")
    form = max(forms, key=lambda form: len(form.valid))
    is_3d = _is_3d(lines.counter(STEP_2, numbers), encoding)

    def axis(counter: str, user: int, size: int) -> Axis:
        hints = np.unique(lines.headers["idx"]["user"][numbers, user])  # where Siemens repeats the centre
        hint = int(hints[0]) if is_siemens(header.vendor) and len(hints) == 1 and hints[0] else None
        steps, energy = lines.counter(counter, arrived), lines.energy[arrived]
        return find_axis(counter, steps, energy, size, encoding.limits.get(LIMITS[counter]), hint, warn)

    phase = axis(STEP_1, 5, encoding.encoded.matrix[1])
    if is_3d:
        partition = axis(STEP_2, 6, encoding.encoded.matrix[0])
    else:
        partition = Axis(size=1, centre=int(lines.counter(STEP_2, numbers)[0]), n_planned=1, planned=range(1))

    encoded, recon = encoding.encoded, encoding.recon
    fov_x = encoded.fov_mm[2] * form.view * form.n_columns / form.n_encoded
    readout_outgrew = len(form.valid) > encoded.matrix[2] * (1 + OVERHANG)
    if readout_outgrew and not phase.outgrew_header:
        _check_oversampled(form, lines.outer_share(lines.strongest(numbers)), encoding, warn)
        fov_x, readout_outgrew = 2 * fov_x, False

    matrix = (partition.size, phase.size, form.n_columns)
    fov_z, recon_fov_z = _depths_mm(encoding, is_3d, warn)
    fov_mm, recon_fov_mm = (fov_z, encoded.fov_mm[1], fov_x), (recon_fov_z, *recon.fov_mm[1:])
    recon_matrix = np.array([recon.matrix[0] if is_3d else 1, *recon.matrix[1:]])
    outgrew = np.array([partition.outgrew_header, phase.outgrew_header, readout_outgrew])
    if outgrew.any():
        warn(
            f"the header's encodedSpace.matrixSize is {_by(encoded.matrix)}, but the data are "
            f"{_by((*matrix[:2], form.n_encoded))}; the data are followed, and the header's field of view, "
            "which they cannot confirm, is kept",
            "header",
        )
        resolved = np.rint(np.multiply(matrix, recon_fov_mm) / fov_mm).astype(int)
        recon_matrix = np.maximum(recon_matrix, resolved * outgrew)
    n_slices = lines.n_distinct("slice", numbers)
    limits.check_matrix(matrix, n_slices, "the data's matrix")
    limits.check_matrix(tuple(recon_matrix.tolist()), n_slices, "reconSpace.matrixSize")
    return Layout(
        encoding=encoding,
        partition=partition,
        phase=phase,
        encoded=Space(matrix=matrix, fov_mm=fov_mm),
        recon=Space(matrix=tuple(recon_matrix.tolist()), fov_mm=recon_fov_mm),
    )


def _by(matrix: tuple[int, ...]) -> str:
    return "×".join(map(str, matrix[::-1]))


def _is_3d(steps: np.ndarray, encoding: Encoding) -> bool:
    """By the data, since headers of 2D scans may give two partitions, and those of 3D scans no limits."""
    size, limit = encoding.encoded.matrix[0], encoding.limits.get(LIMITS[STEP_2])
    is_3d = bool(steps.min() < steps.max())
    if is_3d and size <= 1:
        raise LggsError(f"{STEP_2} varies, but the header's encodedSpace.matrixSize.z is {size}")
    if not is_3d and size > 2 and limit and limit.maximum > limit.minimum:
        raise LggsError(f"the header's encodedSpace.matrixSize.z is {size}, but only one partition arrived")
    return is_3d


def _depths_mm(encoding: Encoding, is_3d: bool, warn: Warn) -> tuple[float, float]:
    """The encoded and the reconstructed field of view along z."""
    if is_3d:
        if not encoding.encoded.fov_mm[0]:
            raise LggsError("the header's encodedSpace.fieldOfView_mm.z is missing or not positive")
        return encoding.encoded.fov_mm[0], encoding.recon.fov_mm[0]
    thickness = encoding.recon.fov_mm[0]
    if not thickness:
        warn("the header's fieldOfView_mm.z gives no slice thickness; 1 mm is assumed", "header")
    return thickness or 1.0, thickness or 1.0


def _check_oversampled(form: ReadoutForm, outside: float, encoding: Encoding, warn: Warn) -> None:
    """Long readouts could mean finer pixels or a wider view. Only twice the length, half empty, is clear."""
    size = encoding.encoded.matrix[2]
    mismatch = (
        f"readouts have {len(form.valid)} samples, but the header's encodedSpace.matrixSize.x is {size}"
    )
    if form.n_encoded != 2 * size or form.n_columns != form.n_encoded or outside > 0.02:
        raise LggsError(mismatch)
    warn(f"{mismatch}; they are taken as oversampled twofold", "header")
