"""Files from `reconstruct`, read back with other people's code."""

import json
import resource
import shutil
import subprocess

import h5py
import ismrmrd
import nibabel as nib
import numpy as np
import pytest
from matplotlib.image import imread

from lggs.commands.recon import recon
from lggs_core.errors import LggsError
from pipelines.api import reconstruct
from tests.raw_scans import AXIAL, LEFT_HANDED, OBLIQUE, Protocol, simulate, truth

INTERLEAVED_MM = (-18, -6, 6, 18, -12, 0, 12)


def mismatch(pixels, expected):
    return np.linalg.norm(pixels * (pixels * expected).sum() / (pixels**2).sum() - expected) / np.linalg.norm(
        expected
    )


def lps_positions(nifti):
    return nib.affines.apply_affine(nifti.affine, np.moveaxis(np.indices(nifti.shape[:3]), 0, -1)) * [
        -1,
        -1,
        1,
    ]


@pytest.fixture
def scan(tmp_path):
    return lambda **protocol: simulate(Protocol(**protocol)).write(tmp_path / "scan.h5")


@pytest.mark.parametrize("vendor", ["Simulated", "Siemens"])
@pytest.mark.parametrize("directions", [OBLIQUE, LEFT_HANDED], ids=["right-handed", "left-handed"])
def test_an_asymmetric_object_lies_at_its_world_position_in_nifti(scan, tmp_path, directions, vendor):
    reconstruct(
        scan(directions=directions, offsets_mm=INTERLEAVED_MM, vendor=vendor), tmp_path / "out.nii.gz"
    )
    nifti = nib.load(tmp_path / "out.nii.gz")
    assert nifti.shape == (48, 40, 7)
    np.testing.assert_allclose(nifti.get_qform(), nifti.get_sform(), atol=1e-3)
    positions = lps_positions(nifti)
    assert mismatch(nifti.get_fdata(), truth(positions)) < 0.01
    assert (
        mismatch(nifti.get_fdata(), truth(positions + nifti.affine[:3, 0] / 2)) > 0.05
    )  # half a voxel would show


def test_ismrmrd_images_carry_their_own_positions_and_provenance(scan, tmp_path):
    result = reconstruct(scan(offsets_mm=INTERLEAVED_MM, n_repetitions=2), tmp_path / "out.h5")
    with ismrmrd.Dataset(tmp_path / "out.h5", mode="r") as dataset:
        images = [dataset.read_image("image_0", n) for n in range(dataset.number_of_images("image_0"))]
    assert [image.image_index for image in images] == list(range(1, 15))
    assert [image.repetition for image in images] == [0] * 7 + [1] * 7
    for image in images:
        y, x = np.indices((40, 48))[..., None] - np.array([20, 24])[:, None, None, None]
        fov_x, fov_y, _ = image.field_of_view
        at = image.position + x * fov_x / 48 * image.read_dir[:] + y * fov_y / 40 * image.phase_dir[:]
        assert mismatch(image.data[0, 0], truth(at)) < 0.01
    meta = ismrmrd.Meta.deserialize(images[0].attribute_string)
    assert result.images[0].provenance.summary() in meta["ImageComments"]
    assert json.loads(meta["LGGS_Provenance"])["method"] == "coil combination"


def test_nifti_has_echoes_on_a_fourth_axis_and_another_stack_in_another_file(scan, tmp_path):
    reconstruct(scan(offsets_mm=(-8, -4, 0, 23), n_contrasts=2), tmp_path / "out.nii")
    first, second = (nib.load(tmp_path / name) for name in ("out.nii", "out_stack2.nii"))
    assert sorted([first.shape, second.shape]) == [(48, 40, 1, 2), (48, 40, 3, 2)]
    for nifti in (first, second):
        assert (
            mismatch(
                nifti.get_fdata(), np.stack([truth(lps_positions(nifti), contrast=n) for n in (0, 1)], -1)
            )
            < 0.01
        )


@pytest.mark.parametrize("directions", [AXIAL, ((0, 0, 1), (-1, 0, 0), (0, -1, 0))])
def test_the_picture_shows_the_patients_left_on_the_right_and_the_front_up(scan, tmp_path, directions):
    reconstruct(scan(directions=directions), tmp_path / "out.png")
    grey = imread(tmp_path / "out.png")[100:-40, 40:, 0]
    head, ball = (
        np.argwhere(grey > level).mean(0) for level in (0.3, 0.9)
    )  # the bright ball: left, in front
    assert ball[0] < head[0] - 20
    assert ball[1] > head[1] + 20


def test_no_output_replaces_raw_data_and_a_bad_one_costs_no_work(scan, tmp_path):
    path = scan()
    other = shutil.copy(path, tmp_path / "other.h5")
    (tmp_path / "link.h5").symlink_to(path)
    before = sorted(tmp_path.iterdir())
    for output, message in {
        path: "overwrite an input",
        tmp_path / "link.h5": "overwrite an input",
        other: "perhaps raw data",
        tmp_path / "missing" / "out.nii": "folder does not exist",
        tmp_path / "out.jpg": "must end in",
    }.items():
        with pytest.raises(LggsError, match=message):
            reconstruct(path, output, subject="P1")
    assert sorted(tmp_path.iterdir()) == before
    assert other.read_bytes() == path.read_bytes()


def test_earlier_output_is_replaced_not_appended_to(scan, tmp_path):
    for _ in range(2):
        reconstruct(scan(), tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as file:
        assert len(file["dataset/image_0/data"]) == 1


@pytest.mark.skipif(not shutil.which("ismrmrd_recon_cartesian_2d"), reason="needs Debian's ismrmrd-tools")
def test_the_ismrmrd_phantom_matches_the_reference_reconstruction(tmp_path):
    generate = ["ismrmrd_generate_cartesian_shepp_logan", "-m", "128", "-n", "0.001", "-o", "scan.h5"]
    subprocess.run(generate, cwd=tmp_path, check=True, capture_output=True)
    ours = reconstruct(tmp_path / "scan.h5").images[0].pixels[0]
    subprocess.run(["ismrmrd_recon_cartesian_2d", "scan.h5"], cwd=tmp_path, check=True, capture_output=True)
    with h5py.File(tmp_path / "scan.h5") as file:
        theirs = file["dataset/cpp/data"][0, 0, 0] / np.sqrt(256 * 128)  # its transform is not unitary
    assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(theirs)


def test_a_new_result_takes_an_old_ones_extra_files_with_it_and_no_others(scan, tmp_path):
    two_stacks = {"offsets_mm": (-8, -4, 0, 23)}
    reconstruct(scan(**two_stacks), tmp_path / "x.nii.gz")
    reconstruct(scan(), tmp_path / "x_mine.nii.gz")
    with pytest.raises(LggsError, match="not an earlier result"):
        reconstruct(scan(), tmp_path / "x_stack2.nii.gz")
    reconstruct(scan(), tmp_path / "x.nii.gz")
    assert sorted(path.name for path in tmp_path.glob("x*")) == ["x.nii.gz", "x_mine.nii.gz"]

    nib.Nifti1Image(np.ones((2, 2, 2)), np.eye(4)).to_filename(tmp_path / "y_stack2.nii")
    for name, message in (("y.nii", "is taken"), ("y_stack2.nii", "not an earlier result")):
        with pytest.raises(LggsError, match=message):
            reconstruct(scan(**two_stacks), tmp_path / name)
    assert [nib.load(path).shape for path in tmp_path.glob("y*")] == [(2, 2, 2)]


@pytest.mark.parametrize("name", ["out.h5", "out.nii", "out.png"])
def test_a_full_disk_is_an_error_and_leaves_no_output(scan, tmp_path, name):
    path, limits = scan(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
    try:
        with pytest.raises(LggsError, match="cannot write"):
            reconstruct(path, tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == [path]


def test_dicom_fills_an_existing_folder_through_a_link(scan, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "real")
    inode = (tmp_path / "real").stat().st_ino
    reconstruct(scan(), tmp_path / "link", output_format="dicom")
    assert (len(list((tmp_path / "real").iterdir())), (tmp_path / "real").stat().st_ino) == (1, inode)


@pytest.mark.parametrize(
    ("kind", "name"), [("nifti", "scan.nii.gz"), ("mrd", "scan.h5"), ("png", "scan.png")]
)
def test_only_its_own_result_gives_way_quietly_to_a_scan(tmp_path, kind, name):
    for folder in ("P1", "P2", "results"):
        (tmp_path / folder).mkdir()
    own = simulate(Protocol()).write(tmp_path / "P1" / "scan.h5")
    other = simulate(Protocol(n_coils=3)).write(tmp_path / "P2" / "scan.h5")
    results = tmp_path / "results"

    def warnings_of(scan):
        return [each for each in reconstruct(scan, results / name).report.findings if each.kind == "output"]

    for _ in range(2):
        recon([own], results, output_format=kind)
    before = (results / name).read_bytes()
    with pytest.raises(LggsError, match="is another scan's result, and is not replaced"):
        recon([other], results, output_format=kind)
    assert [path.read_bytes() for path in results.iterdir()] == [before]
    assert [len(warnings_of(scan)) for scan in (own, other, other)] == [0, 1, 0]
    (results / name).write_bytes(b"someone's file")
    with pytest.raises(LggsError, match="not known to be this scan's"):
        recon([own], results, output_format=kind)
