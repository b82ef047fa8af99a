import datetime as dt
import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom.data import get_testdata_file

from lggs_core.errors import LggsError
from lggs_core.geometry import Grid
from prior_store.contrast import Contrast
from prior_store.importing import import_images
from prior_store.store import PriorStore
from tests.prior_store.exams import assert_same_in_the_patient, dcm2niix, needs, oblique_grid
from tests.prior_store.scanner import GRID, classic, enhanced, pixels


def imported(store, path, **options):
    notes = []
    infos = import_images(store, path, note=notes.append, **options)
    return [store.load(info) for info in infos], "\n".join(notes)


@pytest.mark.parametrize("grid", [GRID, oblique_grid(left_handed=True), oblique_grid((1, 6, 8))])
def test_a_classic_series(store, folder, grid):
    image = pixels(shape=grid.shape)
    classic(folder, image, grid, RescaleSlope=2, RescaleIntercept=5)
    (exam,), _ = imported(store, folder)
    assert exam.image.dtype == np.float32
    assert_same_in_the_patient(exam.image, exam.grid, 2.0 * image + 5, grid)
    assert [info.id for info in store.exams("ID4711")] == [exam.info.id]
    assert (exam.info.date, exam.info.time) == (dt.date(2025, 3, 4), dt.time(10, 11, 12, 500000))
    assert exam.info.contrast == Contrast(
        protocol="t1_se", family="spin echo", tr_ms=500, te_ms=12, flip_deg=90, inversion=False
    )


def test_an_enhanced_file_with_two_echoes(store, folder):
    enhanced(folder / "one.dcm", pixels(), echoes_ms=(2.4, 20))
    exams, _ = imported(store, folder / "one.dcm")
    assert [exam.info.contrast.te_ms for exam in exams] == [2.4, 20]
    for gain, exam in enumerate(exams, 1):
        assert_same_in_the_patient(exam.image, exam.grid, gain * pixels(), GRID)
        assert (exam.info.contrast.tr_ms, exam.info.contrast.ti_ms) == (1800, 900)


@needs("dcm2niix")
def test_geometry_agrees_with_dcm2niix(store, folder, tmp_path):
    classic(folder, pixels())
    (exam,), _ = imported(store, folder)
    assert_same_in_the_patient(exam.image, exam.grid, *dcm2niix(folder, tmp_path / "nifti"))


def test_a_folder_from_an_archive(store, folder):
    classic(folder, pixels(1), number=1, ImageType=["ORIGINAL", "PRIMARY", "M", "DIS2D"])
    classic(folder, pixels(2), number=2, SeriesDescription="t1_se_ND")
    classic(folder, pixels(3), number=2, ImageType=["ORIGINAL", "PRIMARY", "P", "ND"])
    classic(
        folder / "deeper", pixels(4), number=3, EchoTime=100, ImageType=["ORIGINAL", "PRIMARY", "M", "DIS3D"]
    )
    classic(folder, pixels(5), number=4, SeriesDescription="localizer")
    classic(folder, pixels(6), number=5, Modality="CT")
    (folder / "README.txt").write_text("not DICOM")
    (folder / "cut.dcm").write_bytes(bytes(128) + b"DICM\x02\x00")
    exams, notes = imported(store, folder)
    assert sorted(exam.image.sum() for exam in exams) == sorted(pixels(seed).sum() for seed in (2, 4))
    for expected in (
        "ignored 6 of 26 files",
        "skipped series 1: series 2 is the same scan without distortion correction",
        "skipped series 2: it is not a magnitude image",
        "series 3 is corrected for gradient distortion",
        "skipped series 4: it is a localiser",
    ):
        assert expected in notes


def test_a_time_series_gives_its_first_volume(store, folder):
    classic(folder, pixels(2), AcquisitionNumber=2)
    classic(folder, pixels(1), AcquisitionNumber=1)
    (exam,), _ = imported(store, folder)
    np.testing.assert_array_equal(exam.image, pixels(1))


def test_compressed_pixels(store, folder):
    for path in classic(folder, pixels()):
        dataset = pydicom.dcmread(path)
        dataset.compress(pydicom.uid.RLELossless)
        dataset.save_as(path)
    np.testing.assert_array_equal(imported(store, folder)[0][0].image, pixels())


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda path: path.unlink(), "not evenly spaced"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "cut short"),
    ],
)
def test_an_incomplete_series_is_refused(store, folder, damage, reason):
    damage(classic(folder, pixels())[1])
    notes = []
    with pytest.raises(LggsError, match="none of these series"):
        import_images(store, folder, note=notes.append)
    assert reason in notes[0]
    assert not store.path.exists()


def test_a_second_import_adds_nothing(store, folder):
    classic(folder, pixels())
    imported(store, folder)
    assert "already stored" in imported(store, folder)[1]
    assert "with another date" in imported(store, folder, date=dt.date(2020, 1, 1))[1]
    assert len(store.all_exams()) == 1


def test_two_patients_are_filed_apart_and_never_as_one(store, folder):
    classic(folder, pixels(1))
    classic(folder, pixels(2), number=2, PatientID="ID0815")
    with pytest.raises(LggsError, match="one subject"):
        imported(store, folder, subject="P1")
    assert not store.path.exists()
    imported(store, folder)
    assert len(store.exams("ID4711")) == len(store.exams("ID0815")) == 1


def test_one_id_with_two_birth_dates_is_refused(store, folder):
    classic(folder, pixels(1))
    classic(folder, pixels(2), number=2, PatientBirthDate="19990909")
    with pytest.raises(LggsError, match="one subject"):
        imported(store, folder)


def test_an_import_of_another_person_than_the_stored_one_adds_nothing(store, folder, tmp_path):
    classic(folder, pixels(1), PatientBirthDate="19500203")
    imported(store, folder)
    classic(tmp_path / "more", pixels(2), PatientID="ID0815")
    classic(tmp_path / "more", pixels(3), number=2, PatientBirthDate="19990909")
    with pytest.raises(LggsError, match="another person"):
        imported(store, tmp_path / "more")
    assert len(store.all_exams()) == 1


def test_an_anonymised_series_needs_a_subject(store, folder):
    classic(folder, pixels(), PatientID="Anonymous", StudyDate="19000101")
    with pytest.raises(LggsError, match="--subject"):
        imported(store, folder)
    (exam,), notes = imported(store, folder, subject="P1")
    assert exam.info.date is None
    assert "--date" in notes


def test_no_identifier_reaches_the_store_or_the_notes(store, folder):
    classic(folder, pixels(), SeriesDescription="t1 LASTNAME id4711")
    _, notes = imported(store, folder, subject="PSEUDONYM")
    written = notes.encode() + b"".join(path.read_bytes() for path in store.files())
    for secret in (b"lastname", b"given", b"id4711", b"19610203", b"1.2.3.4", b"pseudonym"):
        assert secret not in written.lower()


def test_nifti_with_a_sidecar(store, folder):
    grid = oblique_grid(left_handed=True)
    nib.save(nib.Nifti1Image(pixels().T[..., None], grid.nifti_affine), folder / "a.nii.gz")
    (folder / "a.json").write_text(json.dumps({"RepetitionTime": 0.5, "EchoTime": 0.012}))
    (exam,), _ = imported(store, folder / "a.nii.gz", subject="P1", date=dt.date(2025, 1, 2))
    assert_same_in_the_patient(exam.image, exam.grid, pixels(), grid)
    assert (exam.info.date, exam.info.contrast) == (dt.date(2025, 1, 2), Contrast(tr_ms=500, te_ms=12))


def test_nifti_in_metres(store, folder):
    nifti = nib.Nifti1Image(pixels().T, np.diag([1e-3, 1e-3, 1e-3, 1]) @ GRID.nifti_affine)
    nifti.header.set_xyzt_units("meter")
    nib.save(nifti, folder / "a.nii")
    assert Grid.matches(imported(store, folder / "a.nii", subject="P1")[0][0].grid, GRID)


def test_doubtful_nifti_is_refused(store, folder):
    mirrored = nib.Nifti1Image(pixels(), np.eye(4))
    mirrored.set_qform(np.diag([-1, 1, 1, 1]), 1, update_affine=False)
    for nifti, reason in (
        (nib.Nifti1Image(pixels(), None), "no orientation"),
        (mirrored, "mirror images"),
        (nib.Nifti1Image(pixels(shape=(3, 4, 5, 2)), np.eye(4)), "several volumes"),
        (nib.Nifti1Image(pixels() - 2000.0, np.eye(4)), "negative"),
        (nib.Nifti1Image(pixels() * 0, np.eye(4)), "blank"),
    ):
        nib.save(nifti, folder / "a.nii")
        with pytest.raises(LggsError, match=reason):
            imported(store, folder / "a.nii", subject="P1")
    (folder / "a.nii").write_bytes((folder / "a.nii").read_bytes()[:400])
    with pytest.raises(LggsError, match="cut short"):
        imported(store, folder / "a.nii", subject="P1")


@pytest.mark.parametrize("compression", ["RLE", "jp2klossless", "jpeg_ls_lossless"])
def test_a_compressed_file_is_the_same_exam(tmp_path, compression):
    store = PriorStore(tmp_path)
    for name in ("MR_small.dcm", f"MR_small_{compression}.dcm"):
        import_images(store, Path(get_testdata_file(name, download=False)), "P1", None, print)
    assert len(store.exams("P1")) == 1
