import json

import h5py
import numpy as np
import pytest

from benchmarks.motion import Case, write_moved_scan
from lggs_core.geometry import Grid
from lggs_core.simulation.head import Head, axial_grid
from lggs_core.simulation.scanner import Protocol
from pipelines.api import reconstruct
from tests.raw_scans import simulate, three_d
from tests.scan_forms import SLAB
from tests.visits import MOVED, Visit

OFF = {"motion.correct": False}


def scan(path, mm, case=None, head=None, grid=None):
    case, head = case or Case(acceleration=4), head or Head(lesion_mm=6, **MOVED)
    truth = head.sample(grid or axial_grid(3, pixel_mm=1.6))
    protocol = Protocol(acceleration=case.acceleration, n_coils=8, is_3d=case.is_3d, seed=7)
    poses = write_moved_scan(path, truth, protocol, case, mm)
    return Visit(path, head, truth), poses


def kinds(result):
    return {finding.kind: finding.severity for finding in result.report.findings}


def test_a_still_scan_keeps_its_pixels(tmp_path):
    still, _ = scan(tmp_path / "still.h5", 0, grid=axial_grid(1, pixel_mm=1.6))
    on, off = (reconstruct(still.path, settings=settings) for settings in ({}, OFF))
    assert np.array_equal(on.images[0].pixels, off.images[0].pixels)
    assert not on.report.motion


def test_a_still_scan_with_poor_maps_costs_no_search(tmp_path, monkeypatch):
    monkeypatch.setattr("lggs_core.motion.scan.correct", lambda *_: pytest.fail("it searched for poses"))
    path = simulate(three_d(**SLAB, offsets_mm=(12, -12))).write(tmp_path / "scan.h5")
    assert not reconstruct(path).report.motion


@pytest.mark.slow
def test_a_moved_scan_is_corrected_guided_and_keeps_its_lesion(tmp_path, store_with_prior):
    moved, poses = scan(tmp_path / "moved.h5", 2.5)
    spoilt = reconstruct(moved.path, store=store_with_prior, settings=OFF)
    result = reconstruct(moved.path, store=store_with_prior, page=tmp_path / "page.html")
    pixels = result.images[0].pixels
    assert spoilt.report.is_suspect
    assert moved.error(pixels) < 0.04 < moved.error(spoilt.images[0].pixels) / 3
    assert 0.9 < moved.lesion_contrast(pixels) < 1.1
    assert result.report.guided
    assert kinds(result)["motion"] == "warning"
    assert not result.report.is_suspect
    assert "2.5 mm" in result.images[0].comment

    (course,) = json.loads(json.dumps(result.report.as_dict()))["motion"]
    assert [round(pose["time_s"]) for pose in course] == [0, 2, 4, 6, 8, 10]
    found = np.array([[pose["shift_mm"], pose["turn_deg"]] for pose in course])
    assert abs(found - poses.repeat(2, 0)).max() < 0.15
    assert (tmp_path / "page.html").read_text().count("<polyline") == 6


@pytest.mark.slow
def test_a_strangers_prior_is_refused_and_steers_nothing(tmp_path, store_with_prior):
    moved, _ = scan(tmp_path / "moved.h5", 2, head=Head(seed=5), grid=axial_grid(2, pixel_mm=1.6))
    misled, alone = (reconstruct(moved.path, store=store) for store in (store_with_prior, tmp_path / "none"))
    assert not misled.report.guided
    assert "mismatch" in kinds(misled)
    assert np.array_equal(misled.images[0].pixels, alone.images[0].pixels)
    assert moved.error(alone.images[0].pixels) < 0.05


@pytest.mark.slow
def test_half_a_millimetre_is_corrected_though_it_would_pass_the_check(tmp_path):
    moved, _ = scan(tmp_path / "moved.h5", 0.5, Case(), grid=axial_grid(1, pixel_mm=1.3))
    on, off = (reconstruct(moved.path, settings=settings) for settings in ({}, OFF))
    assert not off.report.is_suspect
    assert moved.error(on.images[0].pixels) < 0.7 * moved.error(off.images[0].pixels)


@pytest.mark.slow
def test_shots_that_miss_the_centre_leave_the_image_suspect(tmp_path):
    moved, _ = scan(tmp_path / "moved.h5", 3, Case(is_interleaved=False), grid=axial_grid(1, pixel_mm=1.6))
    result = reconstruct(moved.path)
    assert kinds(result)["motion"] == "severe"
    assert not result.report.stored


@pytest.mark.slow
def test_a_spoilt_shot_counts_less(tmp_path):
    moved, _ = scan(tmp_path / "moved.h5", 3, Case(acceleration=2, leaves_plane=True))
    result = reconstruct(moved.path)
    assert any("count less" in warning for warning in result.report.warnings)
    assert moved.error(result.images[0].pixels) < 0.06


@pytest.mark.slow
def test_a_gross_fault_in_one_shot_is_not_weighted_away(tmp_path):
    moved, _ = scan(tmp_path / "moved.h5", 2, grid=axial_grid(1, pixel_mm=1.6))
    with h5py.File(moved.path, "a") as file:
        records = file["dataset/data"][:]
        for samples in records["data"][records["head"]["idx"]["kspace_encode_step_1"] == 58]:
            samples *= 6
        file["dataset/data"][:] = records
    assert reconstruct(moved.path).report.is_suspect


@pytest.mark.slow
def test_an_empty_slice_and_an_asymmetric_echo(tmp_path):
    moved, _ = scan(tmp_path / "moved.h5", 2)
    with h5py.File(moved.path, "a") as file:
        records = file["dataset/data"][:]
        for record in records[32:]:
            lines = record["data"].reshape(8, -1, 2)
            if record["head"]["idx"]["slice"] == 0:
                lines[:] = np.random.default_rng(record["head"]["scan_counter"]).normal(0, 0.014, lines.shape)
        records["head"]["discard_pre"][32:] = 20
        file["dataset/data"][:] = records
    result = reconstruct(moved.path)
    truth, pixels = (each[1:] for each in (moved.truth.data.numpy(), result.images[0].pixels))
    assert np.corrcoef(truth.ravel(), pixels.ravel())[0, 1] > 0.997


@pytest.mark.slow
def test_all_six_parameters_of_a_3d_scan(tmp_path):
    grid = Grid.centred((34, 36, 42), np.diag([5.0] * 3)[[2, 0, 1]])
    moved, poses = scan(tmp_path / "moved.h5", 3, Case(acceleration=4, is_3d=True), Head(), grid)
    on, off = (reconstruct(moved.path, settings=settings) for settings in ({}, OFF))
    (course,) = on.report.motion
    found = np.array([[pose.shift_mm, pose.turn_deg] for pose in course])
    assert abs(found - poses.repeat(8, 0)).max() < 0.4
    assert moved.error(on.images[0].pixels) < 0.6 * moved.error(off.images[0].pixels)
