import datetime as dt
import subprocess

import numpy as np
import pydicom
import pytest

from gadgets.items import Image
from gadgets.scan.findings import Finding
from pipelines.outputs.files import write_images
from prior_store.importing import import_images
from prior_store.store import PriorStore
from tests.prior_store.exams import GRID, assert_same_in_the_patient, dcm2niix, make_exam, needs, oblique_grid
from tests.prior_store.items import make_context, make_frame, make_provenance

HEADER = {
    "date": "2026-06-01",
    "subject": None,
    "patient_id": "ID4711",
    "patient_name": "Fämily^Given",
    "patient_birth_date": "1961-02-03",
    "patient_sex": "F",
    "patient_position": "HFS",
    "study_uid": "1.2.840.99.4",
    "accession_number": "A1",
    "frame_of_reference_uid": "1.2.840.99.5",
    "protocol": "t2_flair",
    "sequence": "TurboSpinEcho",
    "tr_ms": (9000.0,),
    "te_ms": (8.60000038123456789,),
    "ti_ms": (2500.0,),
}
ANONYMISED = {
    "patient_id": "xxxxxxxx",
    "patient_birth_date": "xxxx-xx-xx",
    "patient_sex": "x",
    "patient_position": "unknown",
    "study_uid": "xxxx",
    "accession_number": "longer than sixteen characters",
    "protocol": "ü\\" * 600,
}
GRIDS = [
    oblique_grid(shape, left_handed=left_handed, degrees=degrees)
    for left_handed in (False, True)
    for shape, degrees in (((4, 6, 8), (10, -15, 100)), ((5, 7, 4), (100, 10, 190)), ((1, 6, 8), (5, 80, 10)))
]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "dicom").mkdir()
    return tmp_path / "dicom"


def make_image(grid=GRID, series="image", prior_generation=None, warnings=(), pixels=None):
    return Image(
        pixels=1e-6 * make_exam(grid=grid).image if pixels is None else pixels,
        grid=grid,
        first_slice=0,
        full_scale=1.0,
        geometry=make_frame(grid),
        series=series,
        provenance=make_provenance(prior_generation),
        findings=tuple(Finding("other", "warning", each) for each in warnings),
    )


def written(folder, images, **header):
    write_images(images, folder, "dicom", make_context(PriorStore(folder.parent / "unused"), **header))
    return [pydicom.dcmread(path) for path in sorted(folder.iterdir())]


@needs("dcm2niix")
@pytest.mark.parametrize("grid", GRIDS)
def test_dcm2niix_finds_every_voxel_at_its_place(folder, tmp_path, grid):
    image = make_image(grid)
    written(folder, [image], **HEADER)
    pixels, read_grid = dcm2niix(folder, tmp_path / "nifti")
    magnitude = np.abs(image.pixels)
    assert_same_in_the_patient(pixels / pixels.max(), read_grid, magnitude / magnitude.max(), grid)


@needs("dciodvfy")
@pytest.mark.parametrize("header", [HEADER, ANONYMISED, {}])
def test_dciodvfy_finds_no_error(folder, header):
    images = [
        make_image(GRIDS[3], prior_generation=0, warnings=("8× at 3°",)),
        make_image(series="attention"),
    ]
    written(folder, images, **header)
    paths = sorted(folder.iterdir())
    for command in (["dciodvfy", paths[0]], ["dciodvfy", paths[-1]], ["dcentvfy", *paths]):
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        assert "Error" not in result.stderr
        assert result.returncode == 0


@pytest.mark.parametrize(
    ("degrees", "expected"),
    [
        ((0, 180, 90), [1, 0, 0, 0, 1, 0]),
        ((90, 0, 0), [1, 0, 0, 0, 0, -1]),
        ((0, 90, 0), [0, 1, 0, 0, 0, -1]),
    ],
)
def test_slices_hang_as_radiologists_expect(folder, degrees, expected):
    first, *_ = written(folder, [make_image(oblique_grid(left_handed=True, degrees=degrees))])
    assert first.ImageOrientationPatient == expected


def test_identifiers_marks_and_warnings(folder):
    images = [make_image(prior_generation=0), make_image(warnings=("this is not the same head",))]
    files = written(folder, images, **HEADER)
    guided, unguided = files[0], files[-1]
    assert (guided.PatientID, guided.PatientName, guided.PatientBirthDate) == (
        "ID4711",
        "Fämily^Given",
        "19610203",
    )
    assert {(file.StudyInstanceUID, file.StudyDate) for file in files} == {("1.2.840.99.4", "20260601")}
    assert (len({f.SeriesInstanceUID for f in files}), len({f.SOPInstanceUID for f in files})) == (2, 8)
    assert guided.ImageType[0] == unguided.ImageType[0] == "DERIVED"
    assert "PRIOR_GUIDED" in guided.ImageType
    assert "prior-guided" in guided.SeriesDescription
    assert "PRIOR_GUIDED" not in unguided.ImageType
    assert "WARNING: this is not the same head" in unguided.ImageComments
    assert (guided.SliceThickness, guided.SpacingBetweenSlices) == (2.5, 3)


def test_a_scan_without_identifiers_is_one_study_of_the_named_subject(folder):
    files = written(folder, [make_image(), make_image()], **ANONYMISED)
    assert len({(file.StudyInstanceUID, file.FrameOfReferenceUID) for file in files}) == 1
    assert (files[0].PatientID, files[0].AccessionNumber, files[0].StudyDate) == ("P1", "", "")


def test_one_scale_leads_back_to_the_values(folder):
    pixels = np.linspace(-2e-5, 7e-5, 192, dtype=np.float32).reshape(GRID.shape)
    files = written(folder, [make_image(series="difference", pixels=pixels)])
    (mapping,) = files[0].RealWorldValueMappingSequence
    stored = np.stack([file.pixel_array for file in files])
    np.testing.assert_allclose(
        stored * mapping.RealWorldValueSlope + mapping.RealWorldValueIntercept, pixels, atol=2e-9
    )


def test_an_import_knows_the_scan_and_leaves_extra_series_out(folder, tmp_path):
    image, store = make_image(GRIDS[4], prior_generation=1), PriorStore(tmp_path / "store")
    written(folder, [image, make_image(series="unguided")], **HEADER)
    (info,) = import_images(store, folder)
    assert (info.source, info.generation) == (str(make_context(store).fingerprint), 2)
    back, magnitude = store.load(store.exams("ID4711")[0]), np.abs(image.pixels)
    assert_same_in_the_patient(
        back.image / back.image.max(), back.grid, magnitude / magnitude.max(), image.grid
    )


def of_scans(tmp_path, *headers):
    """The first file that each of these scans gives; their raw data differ unless a seed is given."""
    files = []
    for n, header in enumerate(headers):
        (folder := tmp_path / str(n)).mkdir()
        files.append(written(folder, [make_image(), make_image()], **HEADER | {"seed": n} | header)[0])
    return files


@pytest.mark.parametrize("number", [None, 0, 7, 1999, 2000, -3, 2**40])
def test_scans_of_one_study_differ_in_series_number_and_a_replay_does_not(tmp_path, number):
    scans = [{"series_number": number, "seed": seed} for seed in (0, 1, 0)]
    first, second, replayed = (file.SeriesNumber for file in of_scans(tmp_path, *scans))
    assert first == replayed
    assert abs(first - second) >= 100
    assert 10**6 < first < 2**31
    assert number not in (7, 1999) or first // 10**6 == number


@needs("dcentvfy")
@pytest.mark.parametrize("subject", [None, "P7"])
@pytest.mark.parametrize("began", [dt.time(23, 50), None])
def test_scans_of_one_study_agree_about_it_across_midnight(tmp_path, began, subject):
    study = {"study_date": dt.date(2026, 5, 31), "study_time": began, "subject": subject}
    files = of_scans(
        tmp_path, study | {"date": "2026-05-31", "time": dt.time(23, 55)}, study | {"time": dt.time(0, 5)}
    )
    assert len({file.StudyInstanceUID for file in files}) == 1
    assert {(file.StudyDate, file.StudyTime) for file in files} == {("20260531", "235000" if began else "")}
    assert [(file.SeriesDate, file.SeriesTime) for file in files] == [
        ("20260531", "235500"),
        ("20260601", "000500"),
    ]
    result = subprocess.run(["dcentvfy", *tmp_path.rglob("*.dcm")], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("header_id", [None, "Anonymous", "P7"])
def test_the_named_subject_joins_a_study_that_names_no_one_else(folder, header_id):
    first, *_ = written(folder, [make_image()], **HEADER | {"patient_id": header_id, "subject": "P7"})
    assert (first.PatientID, first.StudyInstanceUID, first.AccessionNumber) == ("P7", "1.2.840.99.4", "A1")


def test_another_subject_than_the_headers_takes_none_of_its_identity(folder, tmp_path):
    context = make_context(PriorStore(tmp_path / "unused"), **HEADER | {"subject": "P7"})
    write_images([make_image()], folder, "dicom", context)
    path = min(folder.iterdir())
    assert (pydicom.dcmread(path).PatientID, pydicom.dcmread(path).AccessionNumber) == ("P7", "")
    for secret in (b"ID4711", b"Given", b"19610203", b"1.2.840.99."):
        assert secret not in path.read_bytes()
    assert [(each.kind, each.severity) for each in context.report.findings] == [("identity", "warning")]
