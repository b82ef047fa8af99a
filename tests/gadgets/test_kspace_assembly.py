import weakref
from itertools import product

import numpy as np
import pytest
import torch

from gadgets.items import Counters
from gadgets.kspace_assembly import KSpaceAssembly
from gadgets.scan.context import Context
from gadgets.scan.header import parse_header
from gadgets.scan.limits import check_memory
from lggs_core.errors import LggsError
from pipelines.inputs.mrd_file import open_scan
from prior_store.store import PriorStore
from tests.gadgets.front import coil_images, magnitude, run
from tests.raw_scans import AXIAL, Protocol, coil_mixing, sampling, simulate, three_d
from tests.scan_forms import COMPLETE, NOISE, REFUSED, SLICES, STEP_1, WARNINGS, error

ALONE = (KSpaceAssembly(),)


def error_of(measurement):
    counters = measurement.geometry.counters
    volume = {"repetition": counters.repetition, "contrast": counters.contrast, "set": counters.set}
    return error(magnitude(measurement), measurement.geometry.recon_grid, **volume)


@pytest.mark.parametrize("form", COMPLETE)
def test_a_complete_scan_transforms_to_the_known_image(form, tmp_path):
    measurements, report = run(COMPLETE[form](), tmp_path)
    errors, scales = np.transpose([error_of(measurement) for measurement in measurements])
    assert errors.max() < 0.012  # a shift of one voxel gives 0.15
    assert scales == pytest.approx(scales[0], rel=0.005)
    assert all(measurement.nominal_acceleration == 1 for measurement in measurements)
    assert WARNINGS[form] in " ".join(report.warnings) if form in WARNINGS else not report.warnings
    assert not report.is_suspect


@pytest.mark.parametrize("form", REFUSED)
def test_refusals_name_their_cause_in_one_line(form, tmp_path):
    make, cause = REFUSED[form]
    with pytest.raises(LggsError, match=cause) as raised:
        run(make(), tmp_path)
    assert "\n" not in str(raised.value)
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    ("vendor", "sign", "is_right"),
    [("Siemens", "opposite", True), ("Siemens", "standard", False), ("GE", "opposite", False)],
)
def test_the_fourier_sign_can_be_overridden(vendor, sign, is_right, tmp_path):
    (measurement,), _ = run(simulate(vendor=vendor), tmp_path, [KSpaceAssembly(fourier_sign=sign)])
    assert (error_of(measurement)[0] < 0.1) == is_right


@pytest.mark.parametrize(
    ("axis", "field"), [("read", "read_dir"), ("phase", "phase_dir"), ("partition", "slice_dir")]
)
def test_one_axis_can_be_mirrored(axis, field, tmp_path):
    scan = simulate(three_d(n_coils=1))
    scan = scan.with_headers(**{field: -scan.headers[field]})
    (measurement,), _ = run(scan, tmp_path, [KSpaceAssembly(mirror=axis)])
    assert error_of(measurement)[0] < 0.012


def test_a_reversed_line_gives_the_same_samples(tmp_path):
    (forward,), _ = run(simulate(noise=0), tmp_path, ALONE)
    (backward,), _ = run(simulate(noise=0, reversed_contrasts=(0,)), tmp_path, ALONE)
    assert backward.kspace.mask.all()
    torch.testing.assert_close(backward.kspace.samples, forward.kspace.samples, atol=1e-9, rtol=1e-4)


@pytest.mark.parametrize("pattern", ["regular", "caipi", "poisson", "elliptical"])
def test_a_3d_mask_is_what_arrived(pattern, tmp_path):
    protocol = three_d(rate=3, pattern=pattern, n_coils=2, noise=0)
    (measurement,), _ = run(simulate(protocol), tmp_path, ALONE)
    (full,), _ = run(simulate(protocol, rate=1, pattern="regular"), tmp_path, ALONE)
    _, _, imaging, central = sampling(protocol)
    assert (measurement.kspace.mask.numpy() == imaging | central).all()
    assert torch.equal(measurement.kspace.dense(), full.kspace.dense() * measurement.kspace.mask[:, None])
    assert measurement.nominal_acceleration == pytest.approx(1 / imaging.mean())


def test_a_2d_mask_shows_partial_fourier_the_echo_and_each_slices_own_lines(tmp_path):
    scan = simulate(cut_y=(7, 0), cut_echo=16, offsets_mm=(4, 0))
    scan = scan[(scan.counter("slice") == 1) | (scan.counter(STEP_1) != 30)]
    (measurement,), _ = run(scan, tmp_path)
    expected = torch.ones(2, 40, 48, dtype=torch.bool)
    expected[:, :7] = expected[:, :, :8] = expected[1, 37] = False
    assert torch.equal(measurement.kspace.mask, expected)
    assert torch.equal(measurement.kspace.dense()[:, 0] != 0, expected)
    assert torch.equal(measurement.geometry.echo, expected[0, -1])


def test_a_3d_echo_is_told_by_the_frame_alone(tmp_path):
    (measurement,), _ = run(simulate(three_d(cut_echo=12, n_coils=1)), tmp_path)
    assert measurement.kspace.mask.all()
    assert measurement.geometry.echo.tolist() == [False] * 6 + [True] * 34


def test_volumes_come_in_the_order_of_their_counters(tmp_path):
    scan = simulate(n_repetitions=2, n_contrasts=2, n_sets=2, offsets_mm=(0, 4, 8, 20))
    measurements, _ = run(scan[::-1], tmp_path)
    expected = [Counters(r, c, 0, s, stack) for r, c, s, stack in product(range(2), repeat=4)]
    assert [measurement.geometry.counters for measurement in measurements] == expected


def test_slices_are_stacked_by_position_and_split_by_direction(tmp_path):
    scan = simulate(offsets_mm=SLICES) + simulate(directions=AXIAL, n_noise_lines=0).with_headers(slice=6)
    (oblique, axial), _ = run(scan, tmp_path)
    assert (oblique.geometry.grid.shape[0], axial.geometry.grid.shape[0]) == (6, 1)
    assert (oblique.geometry.grid.spacing_mm[0], oblique.geometry.slice_thickness_mm) == pytest.approx((5, 4))
    assert oblique.geometry.grid.centre_mm == pytest.approx(Protocol().centre_mm, abs=1e-5)
    assert oblique.geometry.centre_header["idx"][STEP_1] == 20
    assert max(error_of(oblique)[0], error_of(axial)[0]) < 0.012


def test_a_scan_without_geometry_is_stacked_by_counter_with_a_warning(tmp_path):
    scan = simulate(directions=AXIAL, centre_mm=(0, 0, 0), offsets_mm=(-4, 0, 4))
    (measurement,), report = run(
        scan.with_headers(position=0, read_dir=0, phase_dir=0, slice_dir=0), tmp_path
    )
    assert error_of(measurement)[0] < 0.012
    assert "left and right are unknown" in report.warnings[0]
    assert report.is_suspect


def test_slices_at_one_position_are_not_given_an_order(tmp_path):
    measurements, report = run(simulate(offsets_mm=(0, 4)).with_headers(position=0), tmp_path)
    assert len(measurements) == 2
    assert "same position" in report.warnings[0]


@pytest.mark.parametrize(
    ("spoil", "warning"),
    [
        (
            lambda scan: scan.with_xml("(?=<patientPosition>)", "<protocolName>pulseq</protocolName>"),
            "mirrored",
        ),
        (lambda scan: scan.with_xml("Simulated", "Siemens").with_xml("Flash", ""), "mirrored"),
        (lambda scan: scan + scan, "taken as averages"),
        (lambda scan: scan[:-2] + scan[-2:].with_data(np.zeros_like), "exactly zero"),
        (lambda scan: scan.with_headers(-1, position=9), "position or direction changes"),
    ],
)
def test_what_is_doubtful_is_reported(spoil, warning, tmp_path):
    _, report = run(spoil(simulate(offsets_mm=(0, 4))), tmp_path)
    assert warning in " ".join(report.warnings)
    assert not report.is_suspect


@pytest.mark.parametrize("protocol", [Protocol(offsets_mm=SLICES), three_d(), Protocol(cut_echo=20)])
@pytest.mark.parametrize("n_noise_lines", [16, 0])
def test_the_noise_level_of_unwhitened_data(protocol, n_noise_lines, tmp_path):
    scan = simulate(protocol, noise=0.02, n_noise_lines=n_noise_lines)
    (measurement,), _ = run(scan, tmp_path, ALONE)
    expected = 0.02 * np.linalg.norm(coil_mixing(4)) / 2
    assert measurement.noise_std == pytest.approx(expected, rel=0.02 if n_noise_lines else 0.15)


def test_the_noise_level_follows_averages_and_bandwidth(tmp_path):
    scan = simulate(n_averages=4, n_contrasts=3)
    measurements, _ = run(scan.with_headers(scan.counter("contrast") == 2, sample_time_us=20), tmp_path)
    assert [measurement.noise_std for measurement in measurements] == pytest.approx([0.5, 0.5, 0.25])


def test_a_noise_measurement_ends_cleanly(tmp_path):
    scan = simulate()
    assert run(scan[scan.flagged(NOISE)], tmp_path, ALONE)[0] == []


def test_a_header_past_the_limits_is_refused_before_any_readout_is_asked_for(tmp_path):
    header = parse_header(REFUSED["huge matrix"][0]().xml)
    items = iter(["untouched"])
    with pytest.raises(LggsError, match="limits"):
        next(KSpaceAssembly()(items, Context(header=header, store=PriorStore(tmp_path))))
    assert next(items) == "untouched"


def test_the_memory_limit(tmp_path):
    with pytest.raises(LggsError, match=r"KSpaceAssembly\.memory_limit_gb"):
        run(simulate(), tmp_path, [KSpaceAssembly(memory_limit_gb=1e-4)])
    with pytest.raises(ValueError, match="memory_limit_gb"):
        KSpaceAssembly(memory_limit_gb=0)


def test_the_images_count_against_the_memory_limit(tmp_path):
    limited = [KSpaceAssembly(memory_limit_gb=0.015)]
    assert run(simulate(), tmp_path, limited)[0]
    with pytest.raises(LggsError, match="memory_limit_gb"):
        run(simulate(recon_matrix=(1, 640, 768)), tmp_path, limited)


def test_no_limit_allows_more_than_the_machine_has():
    with pytest.raises(LggsError, match="this machine's"):
        check_memory(10**15, 1e9, "KSpaceAssembly")


def test_other_items_pass_and_emitted_volumes_are_released(tmp_path):
    with open_scan(simulate(n_repetitions=2).write(tmp_path / "scan.h5")) as scan:
        context = Context(header=scan.header, store=PriorStore(tmp_path))
        items = KSpaceAssembly()(["other", *scan.readouts()], context)
        assert next(items) == "other"
        emitted = weakref.ref(next(items).kspace)
        assert emitted() is None


def test_a_fault_in_the_last_volume_precedes_the_first(tmp_path):
    faulty = simulate(n_repetitions=2)
    faulty = faulty.with_headers(faulty.counter("repetition") == 1, read_dir=(0, 0, 2))
    with open_scan(faulty.write(tmp_path / "scan.h5")) as scan, pytest.raises(LggsError, match="read_dir"):
        next(KSpaceAssembly()(scan.readouts(), Context(header=scan.header, store=PriorStore(tmp_path))))


@pytest.mark.parametrize("protocol", [Protocol(offsets_mm=SLICES, n_averages=2), three_d(n_coils=2)])
def test_order_and_block_size_do_not_matter(protocol, tmp_path):
    scan = simulate(protocol, rate=3)
    (expected,), _ = run(scan, tmp_path)
    (shuffled,), _ = run(
        scan[np.random.default_rng(0).permutation(len(scan.headers))], tmp_path, block_size=7
    )
    images = [coil_images(measurement.kspace, measurement.geometry) for measurement in (expected, shuffled)]
    torch.testing.assert_close(*images, atol=1e-3, rtol=1e-5)
    assert shuffled.geometry.centre_header == expected.geometry.centre_header
