"""Receive shading, from the prescan's lines to the delivered image."""

import os
import time
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
import torch

from gadgets.items import Counters, ExtraSeries, Geometry, Reconstruction, Shading
from gadgets.scan.context import Context
from gadgets.scan.header import Header
from gadgets.scan.report import Provenance
from gadgets.shading_correction import ShadingCorrection
from lggs_core.errors import LggsError
from lggs_core.geometry import Grid
from lggs_core.volume import Volume
from pipelines.api import reconstruct
from pipelines.loading.loader import SHIPPED, load_pipeline
from pipelines.report.evidence import Evidence
from prior_store.store import PriorStore
from tests import prescans
from tests.pipelines.online.peers import serving, talk, whole
from tests.prescans import NOISE, PRESCAN, naming, shaded, with_lines_of
from tests.raw_scans import AXIAL, LEFT_HANDED, Protocol, bit, three_d, truth

adjustment = cache(prescans.adjustment)
OFF = {"shading.from_prescan": False}
SLICES = Protocol(offsets_mm=(-20, 0, 20))


def replay(folder, *scans, **options):
    """The last one's result."""
    for scan in scans:
        result = reconstruct(scan.write(folder / "scan.h5"), store=folder / "store", device="cpu", **options)
    return result


def positions(image):
    return image.grid.position_mm(np.moveaxis(np.indices(image.grid.shape), 0, -1))


def unevenness(image, expected=truth):
    """The standard deviation of the logarithm of image over truth, in the tissue."""
    at = positions(image)
    return np.log(abs(image.pixels) / expected(at).clip(1e-9))[truth(at) > 0.3].std()


def of_shading(result):
    return [each.sentence for each in result.report.findings if each.kind == "shading"]


@pytest.mark.parametrize(
    ("protocol", "vendor"),
    [
        (SLICES, "Siemens"),
        (replace(SLICES, directions=LEFT_HANDED, centre_mm=(14, 9, -6)), "Simulated"),
        (Protocol(directions=AXIAL), "Siemens"),
        (three_d(), "Siemens"),
    ],
)
def test_the_adjustment_scan_evens_out_the_scan_that_names_it(protocol, vendor, tmp_path):
    scan = naming(shaded(protocol, vendor=vendor))
    result = replay(tmp_path, adjustment(vendor=vendor, centre_mm=(-12, 8, 15)), scan)
    (image,), (plain,) = result.images, replay(tmp_path, scan, settings=OFF).images
    assert unevenness(image) < 0.025 < 0.15 < unevenness(plain)
    assert np.median((image.pixels / plain.pixels)[truth(positions(image)) > 0.3]) == pytest.approx(
        1, abs=0.1
    )
    assert not of_shading(result)
    assert "shading corrected from the body-coil prescan" in image.comment
    assert "shading" not in plain.comment


@pytest.mark.parametrize("n_coils", [1, 2, 4])
def test_lines_in_the_scan_itself_serve_too(n_coils, tmp_path):
    """With two coils, only the set tells the array from the body coil. One coil is fewer than the body's."""
    result = replay(tmp_path, with_lines_of(adjustment(n_coils=n_coils), shaded(SLICES, n_coils=n_coils)))
    assert unevenness(result.images[0]) < 0.025
    assert not (tmp_path / "store" / "prescans").exists()


def test_a_prescan_of_the_scans_own_slices(tmp_path):
    lines = adjustment(SLICES, cut_y=(12, 12))
    lines = lines[~lines.flagged(NOISE)]
    lines = lines.with_headers(
        flags=bit(PRESCAN), kspace_encode_step_1=lines.counter("kspace_encode_step_1") + 12
    )
    result = replay(tmp_path, shaded(SLICES) + lines)
    assert (of_shading(result), unevenness(result.images[0]) < 0.025) == ([], True)


def with_array_flagged(prescan):
    named = prescan.with_xml("(?=<patientPosition>)", "<protocolName>AdjCoilSens</protocolName>")
    is_array = named.counter("set") == 0
    return named.with_headers(is_array, flags=named.headers["flags"][is_array] | bit(PRESCAN))


FORMS = {
    "only the array is flagged": with_array_flagged,
    "no sets": lambda p: p.with_headers(set=0),
    "the centre of the padded matrix": lambda p: p.with_xml("<center>8<", "<center>16<"),
    "elliptical": lambda p: adjustment(matrix=(16, 16, 64), cut_y=(0, 0), cut_z=(0, 0), pattern="elliptical"),
    "a short echo": lambda p: adjustment(cut_echo=14),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_of_the_adjustment_scan(form, tmp_path):
    assert unevenness(replay(tmp_path, FORMS[form](adjustment()), naming(shaded())).images[0]) < 0.03


@pytest.mark.parametrize("noise", ["early", "late", "stored", "none"])
def test_the_prescan_is_whitened_as_the_scan_was(noise, tmp_path):
    """One coil is loud, and they are far from independent. The header lists them in another order."""
    mixing = np.diag([6, 1, 1, 1]) + 0.8j * np.eye(4, k=-1)
    prescan, scan = (
        each.with_data(lambda readout: mixing @ readout if len(readout) == 4 else readout)
        for each in (adjustment(vendor="Siemens"), naming(shaded(vendor="Siemens")))
    )
    lines = scan[~scan.flagged(NOISE)]
    late, stored = lines + scan[scan.flagged(NOISE)], lines.naming_noise(prescans.ID)
    scan = {"early": scan, "late": late, "stored": stored, "none": lines}[noise]
    assert unevenness(replay(tmp_path, prescan, scan.with_coil_order((2, 0, 3, 1))).images[0]) < 0.04


def test_a_sequence_of_the_other_sign_is_corrected_once_that_is_set(tmp_path):
    scan = naming(shaded(SLICES)).with_xml("Simulated", "Siemens")
    prescan = adjustment().with_xml("Simulated", "Siemens")
    result = replay(tmp_path, prescan, scan, settings={"assembly.fourier_sign": "standard"})
    assert unevenness(result.images[0]) < 0.025


def lines_without(prescan, is_missing):
    return prescan[prescan.flagged(NOISE) | ~is_missing]


def of_patient(scan, name):
    subject = f"<subjectInformation><patientID>{name}</patientID></subjectInformation>"
    return scan.with_xml("(?=<measurementInformation>)", subject)


FAULTS = {
    "cut short": (lambda p: p[: len(p.headers) * 9 // 10], "is incomplete"),
    "its last lines": (lambda p: p[:-6], "is incomplete"),
    "a hole": (lambda p: lines_without(p, np.arange(len(p.headers)) // 2 == 150), "is incomplete"),
    "too coarse": (lambda p: adjustment(cut_y=(13, 13)), "fewer than 8 lines"),
    "no body coil": (lambda p: lines_without(p, p.counter("set") == 1), "not one image each"),
    "a third set": (lambda p: p.with_headers(slice(-40, None), set=2), "not one image each"),
    "a dead body coil": (lambda p: p.with_data(lambda each: each * (len(each) > 2)), "cannot be understood"),
    "NaN": (lambda p: p.with_data(lambda each: each * (np.nan if each.shape[1] < 128 else 1)), "NaN"),
    "no directions": (lambda p: p.with_headers(read_dir=0, phase_dir=0, slice_dir=0), "no directions"),
    "the table": (lambda p: p.with_headers(patient_table_position=(0, 0, 30)), "another table position"),
    "more coils": (lambda p: adjustment(n_coils=3), "other coils"),
    "swapped coils": (lambda p: p.with_data(lambda each: np.roll(each, 1, 0)), "does not see the coils"),
    "elsewhere": (lambda p: p.with_headers(position=(0, 60, 0)), "shows only"),
    "turned": (lambda p: p.with_headers(read_dir=(0, 1, 0), phase_dir=(0, 0, 1)), "does not see the coils"),
}


@pytest.fixture(scope="module")
def uncorrected(tmp_path_factory):
    return replay(tmp_path_factory.mktemp("plain"), shaded(SLICES)).images[0].pixels


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_prescan_leaves_the_pixels_alone_and_says_why(fault, uncorrected, tmp_path):
    damage, why = FAULTS[fault]
    result = replay(tmp_path, with_lines_of(damage(adjustment()), shaded(SLICES)))
    assert np.array_equal(result.images[0].pixels, uncorrected)
    (sentence,) = of_shading(result)
    assert why in sentence
    assert sentence in result.images[0].comment
    assert not result.report.is_suspect


@pytest.mark.parametrize(
    ("pattern", "other", "why"),
    [
        ("P7", "P8", "another patient"),
        ("HFS", "FFS", "another patient position"),
        ("2026-01-05", "2026-01-08", "another day"),
        ("H1", "Spine1", "other coils"),
        (prescans.ID, "1234_5678_9012_4", "not in the store"),
    ],
)
def test_another_visits_prescan_is_not_used(pattern, other, why, uncorrected, tmp_path):
    prescan = of_patient(adjustment(), "P7").with_xml(pattern, other)
    result = replay(tmp_path, prescan, of_patient(naming(shaded(SLICES)), "P7"))
    assert np.array_equal(result.images[0].pixels, uncorrected)
    assert why in of_shading(result)[0]
    assert b"P7" not in next((tmp_path / "store" / "prescans").iterdir()).read_bytes()[:2000]


def test_trouble_with_the_stored_prescan_costs_neither_noise_nor_image(uncorrected, tmp_path):
    report = replay(tmp_path, adjustment()[:-100]).report
    assert (report.stored, report.warnings) == (["noise"], ["the prescan is not stored, as it is incomplete"])
    assert replay(tmp_path, adjustment()).report.stored == ["noise", "prescan"]
    next((tmp_path / "store" / "prescans").iterdir()).write_bytes(b"damaged")
    result = replay(tmp_path, naming(shaded(SLICES)))
    assert np.array_equal(result.images[0].pixels, uncorrected)
    assert "cannot be used" in of_shading(result)[0]


@pytest.mark.slow
def test_slabs_share_one_gain_or_have_none(tmp_path):
    slabs = {"matrix": (12, 36, 80), "fov_mm": (54, 144, 320), "offsets_mm": (-27, 27), "directions": AXIAL}
    scan = naming(shaded(three_d(**slabs, recon_matrix=(12, 36, 40), recon_fov_mm=(54, 144, 160))))
    (image,) = replay(tmp_path, adjustment(), scan).images
    assert unevenness(image) < 0.025
    lower_half = {"fov_mm": (90, 240, 480), "recon_fov_mm": (90, 240, 240), "centre_mm": (0, 0, -30)}
    result = replay(tmp_path, adjustment(directions=AXIAL, **lower_half), scan)
    assert result.images[0].provenance.shading_from is None
    assert "shows only" in of_shading(result)[0]


def test_a_new_prescan_deletes_those_over_a_week_old(tmp_path):
    (folder := tmp_path / "store" / "prescans").mkdir(parents=True)
    for days in (6, 8):
        (path := folder / f"{days}.safetensors").touch()
        os.utime(path, (time.time() - days * 86400,) * 2)
    replay(tmp_path, adjustment(), naming(shaded(SLICES)))
    assert [(folder / f"{days}.safetensors").exists() for days in (6, 8)] == [True, False]


def test_the_store_keeps_the_uncorrected_image(uncorrected, tmp_path):
    replay(tmp_path, adjustment(), naming(shaded(SLICES)), subject="P7")
    store = PriorStore(tmp_path / "store")
    (exam,) = store.exams("P7")
    assert np.array_equal(abs(store.load(exam).image), uncorrected)
    lines = SHIPPED["lggs"].read_text().splitlines()
    archive, correction = (
        next(n for n, each in enumerate(lines) if name in each) for name in ("PriorArch", "ShadingCorr")
    )
    lines.insert(archive, lines.pop(correction))
    (tmp_path / "wrong.xml").write_text("\n".join(lines))
    with pytest.raises(LggsError, match="put it after PriorArchive"):
        load_pipeline(tmp_path / "wrong.xml")


@pytest.mark.slow
def test_the_server_gives_the_pixels_of_the_file(tmp_path):
    scan = naming(shaded(SLICES, rate=2), "3")  # as Open Recon names it
    (image,) = replay(tmp_path, adjustment(), scan).images
    assert unevenness(image) < 0.03
    with serving(tmp_path / "served") as server:
        assert talk(server, whole(adjustment())).error is None
        assert np.array_equal(talk(server, whole(scan)).pixels, image.pixels)
        assert np.array_equal(talk(server, whole(with_lines_of(adjustment(), scan))).pixels, image.pixels)


@pytest.mark.slow
def test_a_guided_scan_and_its_pages_prior_get_one_gain(tmp_path):
    replay(tmp_path, adjustment(), shaded(SLICES, ripple=0.2).with_xml("01-05", "01-01"), subject="P7")
    scan, evidence = naming(shaded(SLICES, ripple=0.2, rate=2, seed=2)), Evidence()
    (image,) = replay(tmp_path, scan, subject="P7", pipeline=evidence.watching(load_pipeline())).images
    prior = replace(image, pixels=evidence.layers(image)["prior"].data.numpy())
    assert max(unevenness(each, partial(truth, ripple=0.2)) for each in (image, prior)) < 0.05


@pytest.mark.slow
def test_the_estimate_from_the_image_keeps_the_ratio_of_echoes(tmp_path):
    scan = shaded(SLICES, n_contrasts=2)
    first, second = replay(tmp_path, scan, settings={"shading.from_image": True}).images
    plain = replay(tmp_path, scan).images
    assert unevenness(first) < 0.6 * unevenness(plain[0])
    assert first.pixels * plain[1].pixels == pytest.approx(second.pixels * plain[0].pixels, rel=1e-4)
    assert "shading corrected from the image" in second.comment


def test_slices_leave_at_once_and_only_intensities_get_the_gain(tmp_path):
    grid = Grid.centred((2, 4, 4), np.eye(3))
    common = {
        "volume": Volume(torch.ones(1, 4, 4), grid.slices(0, 1)),
        "geometry": Geometry.of_image(grid, is_3d=False, slice_thickness_mm=1, counters=Counters()),
        "provenance": Provenance(
            method="", nominal_acceleration=1, effective_acceleration=1, retrospective=False
        ),
    }
    gains = {"unguided": 2, "disagreement": 2, "prior": 2, "reliance": 1, "change": 1}
    extras = [ExtraSeries(name=name, **common) for name in gains]
    items = iter([Shading(Volume(torch.full(grid.shape, 2.0), grid)), Reconstruction(**common), *extras])
    stream = ShadingCorrection(from_image=True)(items, Context(header=Header(), store=PriorStore(tmp_path)))
    assert next(stream).volume.data.mean() == 2
    assert items.__length_hint__() == len(extras)
    assert {each.name: each.volume.data.mean() for each in stream} == gains
