"""Images as classic DICOM MR series."""

import re
from dataclasses import replace
from pathlib import Path

from gadgets.context import Context
from gadgets.exam_info import describe_image
from gadgets.items import Image
from prior_store.dicom.write import Series, study_attributes, write_series
from prior_store.exam import Exam
from prior_store.subjects import usable_subject

FIRST_SERIES = 1001
"""Above the scanner's own numbers, since the series join the scan's study."""


def write_dicom(images: list[Image], folder: Path, context: Context) -> None:
    """One series per image, all in one study and straight in `folder`."""
    study = _study(context)
    for number, image in enumerate(images, FIRST_SERIES):
        info = replace(describe_image(image.frame, image.provenance, context), grid=image.grid)
        series = Series(
            number=number,
            name=image.series,
            comments=image.comment,
            attributes=study
            | {
                "MRAcquisitionType": "3D" if image.frame.is_3d else "2D",
                "EchoNumbers": str(image.frame.counters.contrast + 1),
                "AcquisitionNumber": str(image.frame.counters.repetition + 1),
            },
        )
        write_series(Exam(image.pixels, info), folder, series)


def _study(context: Context) -> dict[str, str]:
    header = context.header
    identifiers = {
        "PatientID": usable_subject(header.patient_id) or context.subject,
        "PatientName": header.patient_name,
        "StudyInstanceUID": header.study_uid,
        "StudyID": header.study_id,
        "AccessionNumber": header.accession_number,
    }
    study = study_attributes(
        **identifiers,
        PatientBirthDate=re.sub(r"\D", "", header.patient_birth_date or "")[:8],
        PatientSex=header.patient_sex if header.patient_sex in ("M", "F", "O") else None,
        PatientPosition=header.patient_position,
        FrameOfReferenceUID=header.frame_of_reference_uid,
        Manufacturer=header.vendor,
    )
    for keyword, value in identifiers.items():
        if usable_subject(value) and study.get(keyword) != value:
            context.report.warn(f"the scan's {keyword} is not valid in DICOM, and is not in the images")
    return study
