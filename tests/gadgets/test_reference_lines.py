import numpy as np
import pytest
import torch

from gadgets.items import Counters
from lggs_core.errors import LggsError
from tests.gadgets.front import coil_images, run
from tests.raw_scans import Protocol, bit, simulate, three_d, truth
from tests.scan_forms import BOTH, CALIBRATION, STEP_1, with_both_flags


def rows(kspace):
    return np.flatnonzero(kspace.mask[0].any(1)).tolist()


def with_second_encoding(scan, fov_y_mm=160):
    space = f"""<matrixSize><x>48</x><y>16</y><z>1</z></matrixSize>
    <fieldOfView_mm><x>384</x><y>{fov_y_mm}</y><z>4</z></fieldOfView_mm>"""
    recon = "<reconSpace><fieldOfView_mm><x>192</x></fieldOfView_mm></reconSpace>"
    scan = scan.with_xml(
        "(?<=</encoding>)", f"<encoding><encodedSpace>{space}</encodedSpace>{recon}</encoding>"
    )
    return scan.with_headers(scan.flagged(CALIBRATION), encoding_space_ref=1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: simulate(rate=2),
        with_both_flags,
        lambda: simulate(rate=2).with_xml("embedded", "separate"),
        lambda: simulate(rate=2).with_xml("embedded", "interleaved"),
    ],
)
def test_embedded_lines_are_data_whatever_the_header_says(make, tmp_path):
    (measurement,), _ = run(make(), tmp_path)
    assert rows(measurement.kspace) == sorted({*range(0, 40, 2), *range(12, 28)})
    assert measurement.reference.kspace is measurement.kspace
    assert measurement.reference.is_own
    assert measurement.nominal_acceleration == 2


@pytest.mark.parametrize(
    "disguise",
    [
        lambda scan: scan,
        lambda scan: scan.with_xml("separate", "embedded"),
        lambda scan: scan.with_headers(scan.flagged(CALIBRATION), flags=bit(CALIBRATION, BOTH)),
        lambda scan: scan.with_headers(
            slice=np.where(scan.flagged(CALIBRATION), 9, 0) ^ scan.counter("slice")
        ),
        lambda scan: scan.with_headers(**{STEP_1: scan.counter(STEP_1) + 12 * scan.flagged(CALIBRATION)}),
        with_second_encoding,
    ],
    ids=[
        "plain",
        "called embedded",
        "flagged as imaging",
        "other slice counter",
        "on the grid",
        "own encoding",
    ],
)
def test_separate_lines_are_never_data(disguise, tmp_path):
    scan = simulate(rate=2, calibration="separate", offsets_mm=(30, 0), n_repetitions=2)
    (first, second), _ = run(disguise(scan), tmp_path)
    (expected, _), _ = run(scan[~scan.flagged(CALIBRATION)], tmp_path)
    assert torch.equal(first.kspace.samples, expected.kspace.samples)
    assert rows(first.reference.kspace) == list(range(12, 28))
    assert first.reference.kspace.mask[:, 20].sum(1).tolist() == [24, 24]
    assert not first.reference.is_own
    assert second.reference.kspace is first.reference.kspace
    assert second.reference.origin == first.reference.origin
    assert reference_error(first) < 0.1


def reference_error(measurement):
    grid = measurement.geometry.recon_grid
    expected = np.tanh(3 * truth(grid.position_mm(np.moveaxis(np.indices(grid.shape), 0, -1))))
    image = coil_images(measurement.reference.kspace, measurement.geometry).norm(dim=0).numpy()
    return np.linalg.norm(image / np.linalg.norm(image) - expected / np.linalg.norm(expected))


@pytest.mark.parametrize("protocol", [Protocol(vendor="Siemens"), three_d(), three_d(vendor="Siemens")])
def test_separate_lines_show_the_same_anatomy(protocol, tmp_path):
    (measurement,), _ = run(simulate(protocol, rate=2, calibration="separate"), tmp_path)
    assert reference_error(measurement) < 0.1


def test_a_block_that_repeats_imaging_lines_is_separate(tmp_path):
    scan = simulate(rate=2, calibration="none")
    block = simulate(n_noise_lines=0)[12:28].with_headers(flags=bit(CALIBRATION))
    (measurement,), _ = run(scan + block, tmp_path)
    assert rows(measurement.kspace) == list(range(0, 40, 2))
    assert rows(measurement.reference.kspace) == list(range(12, 28))


def test_separate_lines_from_elsewhere_are_not_used(tmp_path):
    scan = simulate(rate=2, calibration="separate")
    (measurement,), report = run(scan.with_headers(scan.flagged(CALIBRATION), position=50), tmp_path)
    assert measurement.reference.kspace is measurement.kspace
    assert "other positions" in report.warnings[0]
    with pytest.raises(LggsError, match="fieldOfView_mm"):
        run(with_second_encoding(scan, fov_y_mm=200), tmp_path)


def test_later_volumes_borrow_the_first_ones_lines(tmp_path):
    (first, *later), _ = run(simulate(rate=2, calibration="first", n_contrasts=2, n_repetitions=2), tmp_path)
    assert first.reference.is_own
    for measurement in later:
        assert measurement.reference.kspace is first.kspace
        assert (measurement.reference.origin, measurement.reference.is_own) == (Counters(), False)


def test_interleaved_lines_are_averaged_by_their_own_counts(tmp_path):
    measurements, report = run(simulate(rate=2, calibration="interleaved", n_repetitions=3), tmp_path)
    even, odd, even_again = (measurement.kspace.dense() for measurement in measurements)
    reference = measurements[0].reference
    torch.testing.assert_close(reference.kspace.dense(), (even + even_again) / 2 + odd)
    assert not reference.is_own
    assert "pooled" in report.warnings[0]
    assert {measurement.reference.origin for measurement in measurements} == {Counters(repetition=-1)}


def test_a_slice_that_moves_between_repetitions_borrows_nothing(tmp_path):
    scan = simulate(rate=2, calibration="first", n_repetitions=2)
    (_, moved), _ = run(scan.with_headers(scan.counter("repetition") == 1, position=40), tmp_path)
    assert moved.reference.kspace is moved.kspace
    assert moved.geometry.counters.stack == 1
