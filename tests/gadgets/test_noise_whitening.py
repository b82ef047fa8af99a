import numpy as np
import pytest
import torch

from gadgets.noise_whitening import NoiseWhitening
from lggs_core.errors import LggsError
from lggs_core.noise import covariance
from tests.gadgets.front import magnitude, run
from tests.raw_scans import bit, simulate
from tests.scan_forms import NOISE, error

ID = "1234_5678_9012_3"


def noise_of(scan):
    return scan[scan.flagged(NOISE)]


def lines_of(scan):
    return scan[~scan.flagged(NOISE)]


def whitened_covariance(scan, folder):
    """Of lines that hold nothing but the scan's own noise."""
    blocks, _ = run(scan + noise_of(scan).with_headers(flags=0, sample_time_us=5), folder, [NoiseWhitening()])
    assert all(block.whitened for block in blocks)
    return covariance(torch.cat([block.data for block in blocks])[len(scan.headers) :])


@pytest.mark.parametrize(
    ("noise_dwell_us", "bandwidth", "variance"),
    [(5, 1, 1), (10, 1, 0.5), (5, 0.8, 0.8), (5, "", 0.793), (0, 0.8, 1)],
)
def test_dwell_and_bandwidth_set_the_scale(noise_dwell_us, bandwidth, variance, tmp_path):
    scan = noise_of(simulate()).with_headers(sample_time_us=noise_dwell_us)
    scan = scan.with_xml("Bandwidth>1", f"Bandwidth>{bandwidth}")
    assert abs(whitened_covariance(scan, tmp_path) - variance * torch.eye(4)).max() < 1e-4


def test_noise_has_variance_one_in_the_image(tmp_path):
    (measurement,), _ = run(simulate(offsets_mm=range(200, 240, 4), n_noise_lines=64), tmp_path)
    assert measurement.noise_std == 1
    assert np.mean(magnitude(measurement) ** 2) / 4 == pytest.approx(1, abs=0.03)


def test_a_dead_coil_is_left_out(tmp_path):
    scan = simulate()
    (expected,), _ = run(scan, tmp_path)
    (measurement,), report = run(scan.with_data(lambda readout: np.insert(readout, 2, 0, 0)), tmp_path)
    assert magnitude(measurement) == pytest.approx(magnitude(expected), rel=1e-3)
    assert "1 of 5 coils" in report.warnings[0]


@pytest.mark.parametrize("changes", [{"n_noise_lines": 0}, {"noise": 0}])
def test_without_noise_the_data_pass_unchanged(changes, tmp_path):
    scan = simulate(**changes)
    blocks, report = run(scan, tmp_path, [NoiseWhitening()])
    assert not blocks[-1].whitened
    assert (blocks[-1].data[-1].numpy() == scan.data[-1].astype(np.complex64)).all()
    assert "no noise measurement" in report.warnings[0]


def test_an_earlier_measurement_is_stored_privately_and_matched_by_label(tmp_path):
    scan = simulate()
    (expected,), _ = run(scan, tmp_path)
    assert not (tmp_path / "store").exists()

    adjustment = noise_of(simulate(measurement_id=ID)) + lines_of(scan).with_headers(flags=bit(29))
    measurements, report = run(adjustment.with_coil_order([2, 0, 3, 1]), tmp_path)
    assert (measurements, report.stored) == ([], ["noise"])
    (file,) = (tmp_path / "store" / "noise").iterdir()
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert ID not in file.name
    assert ID.encode() not in file.read_bytes()

    louder = noise_of(scan).with_data(lambda readout: 9 * readout)  # the stored noise takes precedence
    for name in (ID, "3"):
        (measurement,), report = run((louder + lines_of(scan)).naming_noise(name), tmp_path)
        assert magnitude(measurement) == pytest.approx(magnitude(expected), rel=1e-3)
        assert not report.warnings


@pytest.mark.parametrize("name", ["", "PATIENT_STUDY_", "PATIENT_STUDY_4", "12", "0_0_0_0", "noise"])
def test_ids_that_others_share_are_never_matched(name, tmp_path):
    _, report = run(noise_of(simulate(measurement_id=name)), tmp_path)
    assert "not unique" in report.warnings[0]
    assert not report.stored
    assert not (tmp_path / "store").exists()


def test_an_id_is_no_path(tmp_path):
    run(noise_of(simulate(measurement_id="../../outside_1")), tmp_path)
    assert [file.parent for file in tmp_path.rglob("*.safetensors")] == [tmp_path / "store" / "noise"]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda scan, file: file.unlink(), "is not in the store"),
        (lambda scan, file: file.write_bytes(file.read_bytes()[:-9]) and None, "cannot be read"),
        (
            lambda scan, file: file.write_bytes(file.read_bytes().replace(b'n\\": 1', b'n\\": 2')) and None,
            "version",
        ),
        (lambda scan, file: scan.with_xml("H1<", "Spine<"), "other coils"),
        (lambda scan, file: scan.with_xml("2026-01-05", "2026-06-01"), "another day"),
    ],
)
def test_unfit_stored_noise_gives_way_to_the_scans_own(spoil, reason, tmp_path):
    run(noise_of(simulate(measurement_id=ID)), tmp_path)
    scan = simulate().naming_noise(ID)
    (measurement,), report = run(spoil(scan, *(tmp_path / "store" / "noise").iterdir()) or scan, tmp_path)
    assert error(magnitude(measurement), measurement.geometry.recon_grid)[0] < 0.012
    assert reason in report.warnings[0]


def test_a_failed_noise_measurement_leaves_nothing(tmp_path):
    def cut_off(items, context):
        yield from items
        raise LggsError("cut off")

    scan = noise_of(simulate())
    with pytest.raises(LggsError, match="cut off"):
        run(scan, tmp_path, [cut_off, NoiseWhitening()])
    with pytest.raises(LggsError, match="NaN"):
        run(scan.with_data(lambda readout: readout * np.nan), tmp_path)
    assert not (tmp_path / "store").exists()


def test_a_store_that_cannot_be_written_is_reported(tmp_path):
    (tmp_path / "store").touch()
    _, report = run(noise_of(simulate()), tmp_path)
    assert "not stored" in report.warnings[0]
    assert not report.stored


def test_the_memory_limit(tmp_path):
    with pytest.raises(LggsError, match=r"NoiseWhitening\.memory_limit_gb"):
        run(simulate(), tmp_path, [NoiseWhitening(memory_limit_gb=1e-5)])


def noise_findings(report):
    return [finding.severity for finding in report.findings if finding.kind == "noise"]


def relative_noise(scan, folder, **options):
    """The noise level as a share of the image, which no scaling changes; and the report."""
    (measurement,), report = run(scan, folder, **options)
    return measurement.noise_std / np.linalg.norm(magnitude(measurement)), report


@pytest.fixture(scope="module")
def slices():
    return simulate(offsets_mm=range(0, 20, 5), n_coils=8)


@pytest.mark.parametrize("gain", [1e-3, 0.3, 3, 1e4])
def test_a_noise_measurement_of_another_gain_gives_way_to_the_data(gain, slices, tmp_path):
    expected, report = relative_noise(slices, tmp_path)
    assert not noise_findings(report)
    scan = noise_of(slices).with_data(lambda readout: gain * readout) + lines_of(slices)
    level, report = relative_noise(scan, tmp_path)
    assert level == pytest.approx(expected, rel=0.1)
    assert noise_findings(report) == ["warning"]
    assert relative_noise(scan, tmp_path, block_size=7)[0] == level


@pytest.mark.parametrize("n_coils", [1, 4, 12])
@pytest.mark.parametrize(
    "changes", [{"noise": 1e-7}, {"noise": 1e-5, "ripple": 0.3}, {"rate": 4}, {"cut_echo": 30}]
)
def test_signal_in_the_outer_lines_is_not_taken_for_noise(n_coils, changes, tmp_path):
    (measurement,), report = run(simulate(n_coils=n_coils, offsets_mm=(0, 5), **changes), tmp_path)
    assert (measurement.noise_std, noise_findings(report)) == (1, [])


def test_corners_of_zeros_do_not_refute_the_noise_measurement(slices, tmp_path):
    padded = lines_of(slices).with_data(lambda readout: readout * (abs(np.arange(96) - 48) < 24))
    (measurement,), report = run(noise_of(slices) + padded, tmp_path)
    assert (measurement.noise_std, noise_findings(report)) == (1, [])


def test_spikes_and_lines_of_signal_are_left_out_of_the_noise(slices, tmp_path):
    (expected,), _ = run(slices, tmp_path)
    spiked = noise_of(slices).with_data(lambda readout: readout * np.where(np.arange(128) == 9, 1e3, 1))
    tone = noise_of(slices)[:6].with_data(lambda readout: readout + 1e-5)
    (measurement,), report = run(spiked + tone + lines_of(slices), tmp_path)
    assert abs(magnitude(measurement) - magnitude(expected)).max() < 0.01 * magnitude(expected).max()
    assert (measurement.noise_std, noise_findings(report)) == (1, [])


def test_signal_throughout_the_noise_measurement_is_severe(slices, tmp_path):
    _, report = run(noise_of(slices).with_data(lambda readout: readout + 1e-5) + lines_of(slices), tmp_path)
    assert noise_findings(report) == ["severe"]
