"""The series `prior` and `change`, from the chain to each format."""

import shutil
import subprocess
import weakref
from dataclasses import replace

import ismrmrd
import nibabel as nib
import numpy as np
import pydicom
import pytest
import torch
from PIL.Image import open as open_picture

from gadgets.change import Change
from gadgets.items import Encoded, Fit, Reconstruction, WithCandidates, recast
from lggs import reconstruct_array
from lggs.received import as_volumes
from lggs_core.change import HATCH
from lggs_core.errors import LggsError
from lggs_core.geometry import Grid
from lggs_core.simulation.head import Head, axial_grid
from lggs_core.simulation.scanner import Protocol, acquire
from lggs_core.volume import Volume
from pipelines.api import reconstruct
from pipelines.loading.loader import SHIPPED, inserted, load_pipeline
from pipelines.online.catalogue import Catalogue
from pipelines.outputs.files import write_images
from pipelines.outputs.mrd import as_messages
from prior_store.importing import import_images
from prior_store.store import PriorStore
from tests.pipelines.browser import CHROMIUM, DRIVER, Browser
from tests.pipelines.online.peers import serving, talk, whole
from tests.pipelines.test_dicom_output import HEADER, make_image
from tests.prior_store.exams import GRID, assert_same_in_the_patient, dcm2niix, needs
from tests.prior_store.items import make_context
from tests.raw_scans import simulate, three_d
from tests.scan_forms import SLAB, undersampled
from tests.visits import MOVED, visit

ON = {"change.series": True}
SERIES = ["image", "prior", "change"]
SHARES = np.linspace(-0.6, 1.3, 192, dtype=np.float32).reshape(GRID.shape)


@pytest.fixture
def images():
    pixels = {"image": 2 + SHARES, "prior": 3 - SHARES, "change": SHARES}
    made = (make_image(series=name, prior_generation=0, pixels=each) for name, each in pixels.items())
    return [replace(image, full_scale=4) for image in made]


def write(images, path, kind):
    write_images(images, path, kind, make_context(PriorStore(path.parent / "unused"), **HEADER))
    return path


def test_nifti_keeps_the_sign_and_is_no_prior(images, tmp_path):
    write(images, tmp_path / "out.nii.gz", "nifti")
    change = nib.load(tmp_path / "out_change.nii.gz")
    np.testing.assert_array_equal(change.get_fdata().T, SHARES)
    assert b"subtraction" in change.header["descrip"].item()
    assert change.header["descrip"].item().endswith(b"no diagnosis")
    write([*images[:2], replace(images[2], pixels=abs(SHARES))], tmp_path / "out.nii.gz", "nifti")
    for name in SERIES[1:]:
        with pytest.raises(LggsError, match="extra series"):
            import_images(PriorStore(tmp_path / "store"), tmp_path / f"out_{name}.nii.gz", "P1")


@pytest.mark.parametrize("n_bits", [None, 8, 12, 16])
def test_messages_keep_the_sign_and_show_zero_as_grey(images, n_bits):
    messages = [ismrmrd.Image.from_bytes(each.to_bytes()) for each in as_messages(images, n_bits)]
    step = 4 / (2 ** (n_bits - 1) - 1) if n_bits else 0
    np.testing.assert_allclose(as_volumes(messages)[2].pixels, SHARES, atol=0.501 * step)
    meta = messages[-1].meta
    assert float(meta["WindowCenter"]) == (2 ** (n_bits - 1) if n_bits else 0)
    assert float(meta["WindowWidth"]) * (step or 1) == pytest.approx(1, abs=2 * step)
    assert meta["ImageComments"].startswith("A subtraction image, and no diagnosis")
    assert [each.image_type for each in messages[::4]] == [1, 1, ismrmrd.IMTYPE_REAL]


def test_a_picture_shows_darker_as_darker(images, tmp_path):
    pixels = np.repeat(np.float32([-0.25, 0, 0, 0.25]), 48).reshape(GRID.shape)
    picture = open_picture(write([replace(images[2], pixels=pixels)], tmp_path / "out.png", "png"))
    counts = np.bincount(np.asarray(picture)[..., 0].ravel())
    assert sorted(np.argsort(counts[1:])[-3:] + 1) == pytest.approx([64, 128, 192], abs=1)
    assert "no diagnosis" in picture.info["Description"]


def test_dicom_is_signed_linked_and_no_prior(images, tmp_path):
    files = [pydicom.dcmread(path) for path in sorted(write(images, tmp_path / "out", "dicom").iterdir())]
    np.testing.assert_allclose([each.pixel_array for each in files[8:]], 1000 * SHARES, atol=0.51)
    assert (files[8].WindowCenter, files[8].WindowWidth) == (0, 1000)
    assert files[8].RealWorldValueMappingSequence[0].RealWorldValueSlope == 0.001
    assert "earlier exam" in files[4].SeriesDescription
    assert "subtraction" in files[8].SeriesDescription
    assert len({(each.StudyInstanceUID, each.FrameOfReferenceUID) for each in files}) == 1
    assert len({each.SeriesInstanceUID for each in files}) == 3
    assert [each.ImagePositionPatient for each in files] == [
        each.ImagePositionPatient for each in files[:4]
    ] * 3
    assert len(import_images(PriorStore(tmp_path / "store"), tmp_path / "out")) == 1


@needs("dciodvfy")
@needs("dcm2niix")
def test_other_programs_accept_the_dicom(images, tmp_path):
    paths = sorted(write(images, tmp_path / "out", "dicom").iterdir())
    for command in (["dciodvfy", paths[4]], ["dciodvfy", paths[8]], ["dcentvfy", *paths]):
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        assert (result.returncode, "Error" in result.stderr) == (0, False), result.stderr
    pixels, grid = dcm2niix(write(images[2:], tmp_path / "alone", "dicom"), tmp_path / "nifti")
    assert_same_in_the_patient(pixels, grid, np.round(1000 * SHARES), GRID)


def test_a_chain_that_would_lose_the_prior_is_refused(tmp_path):
    lines = SHIPPED["lggs"].read_text().splitlines()
    at = next(n for n, line in enumerate(lines) if "Change" in line)
    lines[at : at + 2] = lines[at + 1], lines[at]
    (tmp_path / "own.xml").write_text("\n".join(lines))
    with pytest.raises(LggsError, match="list ImageCheck after it"):
        load_pipeline(tmp_path / "own.xml", ON)


@pytest.mark.parametrize("any_chain", [False, True])
def test_a_peer_needs_leave_to_ask_for_it(any_chain):
    with pytest.raises(LggsError, match="unless the operator allows"):
        Catalogue(any_chain=any_chain).by_name("lggs", {"change.series": "true"})


def test_an_unguided_scan_says_why_it_has_none(tmp_path):
    result = reconstruct(simulate().write(tmp_path / "scan.h5"), subject="P1", settings=ON)
    assert [image.series for image in result.images] == ["image"]
    assert result.report.warnings == ["there is no change series, as the scan was not guided: fully sampled"]
    assert result.report.stored


def assert_only_the_lesion_shows(scan, change, sign=1):
    distance = scan.head.distance_to_lesion_mm(change.grid).numpy()
    compared = abs(change.pixels) != np.float32(HATCH)
    assert 0.25 < sign * change.pixels[distance < 2].mean() < 0.65
    assert change.pixels[compared & (distance > 6)].std() < 0.02


@pytest.fixture(scope="module")
def guided(follow_up, _filled_store, tmp_path_factory):
    """The folder with its store and page, and the result."""
    folder = tmp_path_factory.mktemp("changed")
    store, settings = shutil.copytree(_filled_store, folder / "store"), ON | {"output.pixels": "complex"}
    return folder, reconstruct(follow_up.path, store=store, settings=settings, page=folder / "page.html")


@pytest.mark.slow
def test_a_follow_up_shows_its_new_lesion_and_stores_only_its_image(guided, follow_up, store_with_prior):
    (image, prior, change), report = guided[1].images, guided[1].report
    assert [each.pixels.dtype for each in (image, prior, change)] == [np.complex64, np.float32, np.float32]
    assert_only_the_lesion_shows(follow_up, change)
    assert change.pixels.min() < 0
    assert np.linalg.norm(prior.pixels - abs(image.pixels)) < 0.08 * np.linalg.norm(image.pixels)
    assert (report.warnings, len(report.volumes), len(report.stored)) == ([], 1, 1)
    (off,) = reconstruct(follow_up.path, store=store_with_prior).images
    np.testing.assert_array_equal(off.pixels, abs(image.pixels))


@pytest.mark.slow
@pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="needs chromium and chromedriver")
def test_the_page_shows_both_signs(guided, tmp_path):
    change = guided[1].images[2].pixels[2].T
    with Browser(tmp_path) as browser:
        browser.show(guided[0] / "page.html")
        red, _, blue = np.moveaxis(browser.pixels("[data-layer='series change']")[..., :3].astype(int), -1, 0)
        assert "no diagnosis" in browser.one("[data-layer='series change']").text
        assert browser.all("[data-layer='series prior']")
        assert browser.get_log("browser") == []
    assert (red - blue)[change > 0.2].min() > 100
    assert (red - blue)[(change < -0.01) & (change != -np.float32(HATCH))].max() < 0


@pytest.mark.slow
def test_a_vanished_lesion_of_an_imported_prior_that_ends_early(tmp_path):
    front = Grid((7, 135, 110), axial_grid(7, pixel_mm=1.3).affine)
    before = visit(tmp_path / "a.h5", 1, Head(lesion_mm=7), front)
    reconstruct(before.path, tmp_path / "dicom", output_format="dicom", store=tmp_path / "unused")
    import_images(PriorStore(tmp_path / "store"), tmp_path / "dicom")
    now = visit(tmp_path / "b.h5", 7, Head(**MOVED), axial_grid(3, pixel_mm=1.3), acceleration=6)
    _, prior, change = reconstruct(now.path, store=tmp_path / "store", settings=ON).images
    assert_only_the_lesion_shows(now, change, -1)
    assert (abs(change.pixels[..., 118:]) == np.float32(HATCH)).all()
    assert not prior.pixels[..., 118:].any()
    assert change.comment.startswith("WARNING: the prior misses 2")


@pytest.mark.slow
def test_a_3d_scan_from_arrays():
    grid, protocol = axial_grid(16, 2, 2), Protocol(n_coils=6, is_3d=True, acceleration=4, acs_lines=12)
    now = Head(lesion_mm=8, shift_mm=(2, -2, 0))
    kspace = acquire(now.sample(grid), protocol).kspace.transpose(0, 1)
    result = reconstruct_array(kspace, Head().sample(grid).data, (2, 2, 2), is_3d=True, settings=ON)
    distance = now.distance_to_lesion_mm(grid).numpy()
    assert 0.35 < result.extra["change"][distance < 3].mean() < 0.65
    assert result.extra["change"][distance > 7].std() < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("missed", [0, 1])
def test_a_slab_without_a_prior_is_hatched_in_the_joined_volume(tmp_path, missed):
    def miss_one(items, context):
        for item in items:
            is_missed = isinstance(item, Encoded) and item.measurement.geometry.counters.stack == missed
            yield recast(item, Encoded) if is_missed else item

    slabs, chain = (
        three_d(**SLAB, offsets_mm=(12, -12)),
        inserted(load_pipeline("lggs", ON), WithCandidates, miss_one),
    )
    reconstruct(simulate(slabs).with_headers(acquisition_time_stamp=1).write(tmp_path / "a.h5"), subject="P1")
    scan = undersampled(slabs, seed=1).write(tmp_path / "b.h5")
    image, _, change = reconstruct(scan, subject="P1", pipeline=chain).images
    assert change.grid.matches(image.grid)
    assert change.geometry.counters == image.geometry.counters
    hatched = (abs(change.pixels) == np.float32(HATCH)).all((1, 2))
    assert (hatched.mean(), hatched[0], hatched[-1]) == (0.5, missed == 0, missed == 1)
    assert any("misses 100%" in warning for warning in change.warnings)


@pytest.mark.slow
def test_a_server_sends_what_a_replay_gives(tmp_path):
    first = simulate(three_d(**SLAB)).with_headers(acquisition_time_stamp=1)
    reconstruct(first.write(tmp_path / "first.h5"), subject="P1", store=tmp_path / "store")
    scan, store = (
        undersampled(three_d(**SLAB), seed=1),
        shutil.copytree(tmp_path / "store", tmp_path / "copy"),
    )
    replayed = reconstruct(scan.write(tmp_path / "second.h5"), subject="P1", store=store, settings=ON).images
    with serving(tmp_path / "store", Catalogue(["lggs"], {"change.series": "true"})) as server:
        sent = as_volumes(talk(server, whole(scan, subject="P1")).images)
    assert [each.series for each in sent] == SERIES
    np.testing.assert_allclose(sent[2].pixels, replayed[2].pixels, atol=1e-3)


@pytest.mark.parametrize("series", [False, True])
def test_it_holds_back_no_slice_and_keeps_no_kspace(images, series):
    image, alive = images[0], []

    def part():
        fit = Fit(measurement=None, residual=None)
        alive.append(weakref.ref(fit))
        volume = Volume(torch.from_numpy(image.pixels), GRID)
        return Reconstruction(volume=volume, geometry=image.geometry, provenance=image.provenance, fit=fit)

    def parts():
        for _ in range(2):
            assert not any(each() for each in alive)
            yield part()

    stream = Change(series=series)(parts(), make_context(PriorStore()))
    assert isinstance(next(stream), Reconstruction)
    assert len(alive) == 1
    assert isinstance(next(stream), Reconstruction)
