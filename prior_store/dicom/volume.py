"""One stack of DICOM slices as an exam."""

import datetime as dt
from contextlib import suppress

import numpy as np
from pydicom.valuerep import TM

from lggs_core.errors import LggsError
from lggs_core.geometry import Grid
from lggs_core.magnitude import as_magnitude
from prior_store.contrast import Contrast, family_of, is_localiser
from prior_store.dicom.slices import Slice, read_pixels
from prior_store.exam import Exam, ExamInfo, usable_date, visit_hashes
from prior_store.imported import Patient, content_hash
from prior_store.origin import Origin
from prior_store.subjects import without_identifiers

GUIDED = "PRIOR_GUIDED"
"""The image type value of a guided reconstruction."""

_SIEMENS_XA_IMAGE_TYPE = 0x00211175
_UNFIT_TYPES = {
    "it is not a magnitude image": {"P", "PHASE", "R", "REAL", "I", "IMAGINARY"},
    "it is a localiser": {"LOCALIZER"},
    "it is a mosaic": {"MOSAIC"},
    "it is a projection or a calculated map": {"MIP", "MNIP", "PROJECTION", "ADC", "FA", "SUB", "MAP"},
}


def read_volume(stack: list[Slice]) -> Exam:
    """Raises an `LggsError` that says why, if the stack cannot be a prior."""
    first = stack[0]
    origin = Origin.parse(first.text("DerivationDescription") or "")
    _check_kind(first, origin)
    slices, grid = _arrange(stack)
    image = as_magnitude(read_pixels(slices))
    date, time = _acquired(first)
    info = ExamInfo(
        source=content_hash(image, grid),
        volume=f"{max(0, int(first.number('EchoNumbers') or 1) - 1)}.0.0.0",
        kind="dicom",
        grid=grid,
        date=date,
        time=time,
        visit=visit_hashes(first.text("StudyInstanceUID"), first.text("FrameOfReferenceUID")),
        contrast=_contrast(first),
        slice_thickness_mm=first.number("SliceThickness"),
        distortion_corrected=_is_distortion_corrected(first),
        generation=int(GUIDED in image_type(first)),
    )
    return Exam(image, origin.applied_to(info) if origin else info)


def patient_of(first: Slice) -> Patient:
    return Patient(first.text("PatientID"), first.text("PatientName"), first.text("PatientBirthDate"))


def image_type(first: Slice) -> frozenset[str]:
    texts = (first.text("FrameType", "ImageType"), first.text("ComplexImageComponent"))
    return frozenset(" ".join(filter(None, texts)).upper().split())


def _check_kind(first: Slice, origin: Origin | None) -> None:
    if (origin and origin.series != "image") or "EXTRA" in image_type(first):
        raise LggsError("it is an extra series of lggs, not the reconstruction itself")
    if first.number("SamplesPerPixel") != 1 or first.text("PhotometricInterpretation") == "PALETTE COLOR":
        raise LggsError("it is a colour image")
    for reason, values in _UNFIT_TYPES.items():
        if values & image_type(first):
            raise LggsError(reason)
    if is_localiser(_contrast(first)):
        raise LggsError("it is a localiser")


def _arrange(stack: list[Slice]) -> tuple[list[Slice], Grid]:
    """One slice per position, the first in time, in order along the normal; and where they lie."""
    first = stack[0]
    along_row, along_column = first.vector("ImageOrientationPatient", 6).reshape(2, 3)
    normal = np.cross(along_row, along_column)
    row_gap_mm, column_gap_mm = first.vector("PixelSpacing", 2)
    if abs(np.linalg.norm(normal) - 1) > 0.01 or min(row_gap_mm, column_gap_mm) <= 0:
        raise LggsError("its orientation or pixel spacing is not valid")

    stack = sorted(stack, key=_order_in_time)
    positions = np.array([each.vector("ImagePositionPatient", 3) for each in stack])
    depths = positions @ normal
    order = np.argsort(depths)
    repeats = np.split(order, np.flatnonzero(np.diff(depths[order]) > 0.02) + 1)
    kept = [indices.min() for indices in repeats]
    positions = positions[kept]
    if len(kept) > 1:
        step = (positions[-1] - positions[0]) / (len(kept) - 1)
    else:
        step = normal * (first.number("SliceThickness", "SpacingBetweenSlices") or 1)
    even = positions[0] + np.arange(len(kept))[:, None] * step
    if np.linalg.norm(positions - even, axis=1).max() > 0.05 * np.linalg.norm(step):
        raise LggsError("its slices are not evenly spaced; some files may be missing")

    affine = np.eye(4)
    affine[:3] = np.column_stack([step, along_column * row_gap_mm, along_row * column_gap_mm, positions[0]])
    shape = (len(kept), int(first.number("Rows") or 0), int(first.number("Columns") or 0))
    return [stack[n] for n in kept], Grid(shape, affine)


def _order_in_time(each: Slice) -> tuple[float, ...]:
    names = ("TemporalPositionIndex", "TemporalPositionIdentifier", "AcquisitionNumber", "InstanceNumber")
    return (*(each.number(name) or 0 for name in names), each.frame)


def _contrast(first: Slice) -> Contrast:
    patient = patient_of(first)
    sequence = first.text("ScanningSequence", "EchoPulseSequence")
    ti_ms = first.number("InversionTime", "InversionTimes") or None
    says_no_inversion = first.text("InversionRecovery") == "NO" or family_of(sequence) is not None
    has_inversion = first.text("InversionRecovery") == "YES" or "IR" in (sequence or "").split() or ti_ms
    agent = first.text("ContrastBolusAgent")
    has_agent = first.text("ContrastBolusAgentAdministered") == "YES" or (agent or "no").lower() not in (
        "no",
        "none",
    )
    return Contrast(
        # GE's protocol name covers the whole visit, so the series description comes first.
        protocol=without_identifiers(
            first.text("SeriesDescription", "ProtocolName"), patient.name, patient.id
        ),
        family="echo planar" if first.text("EchoPlanarPulseSequence") == "YES" else family_of(sequence),
        tr_ms=first.number("RepetitionTime"),
        te_ms=first.number("EffectiveEchoTime", "EchoTime"),
        ti_ms=ti_ms,
        flip_deg=first.number("FlipAngle"),
        inversion=True if has_inversion else False if says_no_inversion else None,
        agent=True if has_agent else None,  # the field is often left empty after an injection
        field_strength_t=first.number("MagneticFieldStrength"),
    )


def _is_distortion_corrected(first: Slice) -> bool | None:
    values = image_type(first) | set((first.text(_SIEMENS_XA_IMAGE_TYPE) or "").split())
    if values & {"DIS2D", "DIS3D"}:
        return True
    return False if "ND" in values or first.text("VolumetricProperties") == "DISTORTED" else None


def _acquired(first: Slice) -> tuple[dt.date | None, dt.time | None]:
    """The series' date and time where given, else the acquisition's or the study's, as for raw data."""
    stamp = first.text("AcquisitionDateTime") or ""
    dates = [first.text("SeriesDate"), first.text("AcquisitionDate"), stamp[:8], first.text("StudyDate")]
    times = [first.text("SeriesTime"), first.text("AcquisitionTime"), stamp[8:14], first.text("StudyTime")]
    date, time = None, None
    for date_text, time_text in zip(dates, times, strict=True):
        with suppress(ValueError):
            date = date or usable_date(dt.date.fromisoformat(date_text or ""))
        with suppress(ValueError):
            time = time or (dt.time.fromisoformat(TM(time_text).isoformat()) if time_text else None)
    return date, time
