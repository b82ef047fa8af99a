"""Imports of files as scanners, archives and converters really leave them."""

import datetime as dt
import gzip
import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom.data import get_testdata_file
from pydicom.fileset import FileSet

from lggs_core.errors import LggsError
from prior_store.contrast import Contrast, difference
from prior_store.dicom.folder import read_dicom
from prior_store.importing import import_images
from prior_store.store import PriorStore
from tests.prior_store.scanner import GRID, classic, pixels
from tests.prior_store.test_importing import imported


def refusal(store, path):
    notes = []
    with pytest.raises(LggsError) as error:
        import_images(store, path, "P1", note=notes.append)
    assert not store.path.exists()
    return " ".join([*notes, str(error.value)])


def assert_gives(store, path, *images):
    exams, notes = imported(store, path)
    assert sorted(exam.image.tobytes() for exam in exams) == sorted(np.float32(i).tobytes() for i in images)
    return notes


def save_nifti(folder, affine=GRID.nifti_affine, units=2, **sidecar):
    nifti = nib.Nifti1Image(pixels().T, None)
    nifti.header.set_sform(affine, 1)
    nifti.header["xyzt_units"] = units
    nib.save(nifti, folder / "a.nii")
    (folder / "a.json").write_text(json.dumps(sidecar))
    return folder / "a.nii"


@pytest.mark.parametrize("is_implicit", [False, True])
def test_ge_components_under_one_series_give_the_magnitude(store, folder, is_implicit):
    for component in (1, 2, 0, 3):
        for path in classic(folder, pixels(component), ImageType=["ORIGINAL", "PRIMARY", "OTHER"]):
            file = pydicom.dcmread(path)
            file.private_block(0x0043, "another maker", create=True).add_new(0x2F, "SS", 1)
            file.private_block(0x0043, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", component)
            if is_implicit:
                file.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
            file.save_as(path)
    assert "not a magnitude" in assert_gives(store, folder, pixels(0))


@pytest.mark.parametrize("told_by", [{"EchoNumbers": 2}, {"SeriesDescription": "t1_se water"}])
def test_images_of_equal_echo_time_are_kept_apart(store, folder, told_by):
    classic(folder, pixels(1))
    classic(folder, pixels(2), **told_by)
    assert_gives(store, folder, pixels(1), pixels(2))


@pytest.mark.parametrize("kind", [["DERIVED", "SECONDARY", "PROCESSED"], ["ORIGINAL", "PRIMARY", "T2_MAP"]])
def test_a_map_in_its_series_is_left_out(store, folder, kind):
    classic(folder, pixels(2), ImageType=kind)
    classic(folder, pixels(1))
    assert "map" in assert_gives(store, folder, pixels(1))


@pytest.mark.parametrize("attributes", [{}, {"InstanceNumber": 3}])
def test_images_that_nothing_tells_apart_are_refused(store, folder, attributes):
    classic(folder, pixels(1))
    classic(folder, pixels(2), **attributes)
    assert "different images of one position" in refusal(store, folder)


def test_a_time_series_that_lacks_an_early_slice_is_refused(store, folder):
    classic(folder, pixels(2), AcquisitionNumber=2)
    classic(folder, pixels(1), AcquisitionNumber=1)[2].unlink()
    assert "files may be missing" in refusal(store, folder)


def test_copies_of_files_do_no_harm(store, folder):
    shutil.copy(classic(folder, pixels())[1], folder / "copy")
    assert_gives(store, folder, pixels())


@pytest.mark.parametrize("white", [4095, 3000])
def test_monochrome1(store, folder, white):
    image = pixels() // 2 - pixels().min() // 2
    classic(folder, white - image, PhotometricInterpretation="MONOCHROME1")
    assert_gives(store, folder, image)


@pytest.mark.parametrize("form", ["implicit", "explicit", "with its file header"])
def test_files_without_a_preamble(store, folder, form):
    for path in classic(folder, pixels()):
        file = pydicom.dcmread(path)
        file.preamble = None
        if form != "with its file header":
            del file.file_meta
        file.save_as(path, implicit_vr=form == "implicit")
    (folder / "other").write_bytes(b"\x08\0 begins alike, and is something else")
    assert_gives(store, folder, pixels())


def test_a_dicomdir_export(store, folder, tmp_path):
    files = FileSet()
    for path in classic(tmp_path / "source", pixels(), StudyID="1"):
        files.add(path)
    files.write(folder)
    assert_gives(store, folder, pixels())
    classic(folder / "unlisted", pixels(1), number=2)
    for path in folder.rglob("IM0000*"):  # as a disc may be mounted
        path.rename(path.with_name(path.name.lower()))
    assert_gives(store, folder / "DICOMDIR", pixels())
    max(folder.rglob("im0000*")).unlink()
    assert "1 of the 4 files that the DICOMDIR lists are missing" in imported(store, folder / "DICOMDIR")[1]


def test_a_real_dicomdir_gives_what_its_folder_gives(tmp_path):
    index = Path(get_testdata_file("MR_small.dcm", download=False)).parent / "dicomdirtests" / "DICOMDIR"
    listed, whole = (
        {info.id for info in import_images(PriorStore(tmp_path / path.name), path)}
        for path in (index, index.parent)
    )
    assert listed == whole != set()


@pytest.mark.parametrize(("prepulse", "inversion"), [("INV", True), ("SAT", False), (None, None)])
def test_philips_keeps_an_inversion_in_its_prepulse(store, folder, prepulse, inversion):
    """nibabel's real MPRAGE, whose pixels are blank."""
    with gzip.open(Path(nib.__file__).parent / "nicom/tests/data/philips_mprage.dcm.gz") as stream:
        file = pydicom.dcmread(stream)
    file.PerFrameFunctionalGroupsSequence, file.NumberOfFrames = file.PerFrameFunctionalGroupsSequence[:2], 2
    file.PixelData = pixels(shape=(2, 256, 256)).tobytes()
    if prepulse:
        file[0x2001101C].value = prepulse
    else:
        file.remove_private_tags()
    file.save_as(folder / "one.dcm")
    (exam,), _ = imported(store, folder, subject="P1")
    contrast = exam.info.contrast
    assert (contrast.inversion, contrast.ti_ms) == (inversion, 1100 if inversion else None)
    scan = Contrast(protocol="MPRAGE_S2 SENSE", tr_ms=7.57, te_ms=3.5, ti_ms=1100, flip_deg=7)
    assert difference(contrast, scan) == ("inversion" if prepulse == "SAT" else None)


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"PixelSpacing": [1500, 1000]}, "check its units"),
        ({"PixelSpacing": [0.0015, 0.001]}, "check its units"),
        ({"Rows": 65535, "Columns": 65535}, "65535×65535×4 voxels"),
        ({"NumberOfFrames": 10**9}, "do not each have a position"),
    ],
)
def test_dicom_of_an_impossible_size_is_refused(store, folder, attributes, reason):
    classic(folder, pixels(), **attributes)
    assert reason in refusal(store, folder)


@pytest.mark.parametrize("stated", [0, 1, 2, 3, 7])
@pytest.mark.parametrize("per_mm", [1, 1e-3, 1e3])
def test_nifti_is_read_in_its_true_unit_whatever_it_states(store, folder, stated, per_mm):
    path = save_nifti(folder, np.diag([per_mm] * 3 + [1]) @ GRID.nifti_affine, stated)
    assert imported(store, path, subject="P1")[0][0].grid.matches(GRID)


@pytest.mark.parametrize(
    ("sides_mm", "reason"),
    [
        ((1, 1, 3000), "units"),
        ((1, 1e-3, 1), "units"),
        ((1e6,) * 3, "units"),
        ((1, 1, 0), "span"),
        ((1, np.nan, 1), "not finite"),
    ],
)
def test_nifti_that_fits_no_unit_is_refused(store, folder, sides_mm, reason):
    assert reason in refusal(store, save_nifti(folder, np.diag([*sides_mm, 1])))


def test_a_huge_nifti_is_refused_from_its_header(store, folder):
    header = nib.load(save_nifti(folder)).header
    header.set_data_shape((30000,) * 3)
    (folder / "a.nii").write_bytes(header.binaryblock + bytes(100))
    assert "30000×30000×30000 voxels" in refusal(store, folder / "a.nii")


@pytest.mark.parametrize(
    ("sidecar", "expected"),
    [
        ({"InversionTime": None, "FlipAngle": "n/a", "EchoTime": np.nan, "ContrastBolusAgent": "n/a"}, {}),
        (
            {"RepetitionTime": [0.5], "EchoTime": [0.01, 0.02], "FlipAngle": ["9", 9]},
            {"tr_ms": 500, "flip_deg": 9},
        ),
        (
            {"ScanningSequence": ["GR", "IR"], "InversionTime": -1, "ImageType": None},
            {"family": "gradient echo"},
        ),
        ({"SeriesDescription": "suspect tumour, post Gd"}, {"agent": True}),
    ],
)
def test_sidecars_with_gaps(store, folder, sidecar, expected):
    (exam,), _ = imported(store, save_nifti(folder, **sidecar), subject="P1")
    assert exam.info.contrast == Contrast(**expected)


@pytest.mark.parametrize(
    ("sidecar", "reason"),
    [({"ImageType": ["ORIGINAL", "PHASE"]}, "not a magnitude"), ({"EchoTime": "short"}, "EchoTime")],
)
def test_sidecars_that_rule_their_image_out(store, folder, sidecar, reason):
    assert reason in refusal(store, save_nifti(folder, **sidecar))


@pytest.mark.parametrize("text", ["2025.03.04", "2025-03-04", "04.03.2025"])
def test_dates_in_other_spellings(store, folder, text):
    with pydicom.config.disable_value_validation():
        classic(folder, pixels(), SeriesDate="00000000", StudyDate=text)
    for path in (folder, save_nifti(folder, AcquisitionDateTime=f"{text}T10:11:12.5")):
        assert imported(store, path, subject="P1")[0][0].info.date == dt.date(2025, 3, 4)


@pytest.mark.parametrize("text", ["03/04/2025", "20251304"])
def test_an_unclear_date_is_refused_unless_one_is_given(store, folder, text):
    with pydicom.config.disable_value_validation():
        classic(folder, pixels(), StudyDate=text)
    for path in (folder, save_nifti(folder, AcquisitionDateTime=text)):
        assert "--date" in refusal(store, path)
    assert read_dicom(folder, print, dt.date(2025, 3, 4))[0].exam.info.date == dt.date(2025, 3, 4)


def test_a_sidecar_of_another_sex_is_refused(store, folder):
    imported(store, save_nifti(folder, PatientSex="M"), subject="P1")
    with pytest.raises(LggsError, match="the sex differs"):
        imported(store, save_nifti(folder, PatientSex="F"), subject="P1")
