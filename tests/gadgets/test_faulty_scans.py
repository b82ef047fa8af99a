"""Scans that must be repaired, and those that must be marked because they cannot be."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from gadgets.items import Readouts
from gadgets.kspace_assembly import KSpaceAssembly
from gadgets.scan.context import Context
from gadgets.scan.header import parse_header
from lggs_core import spikes
from lggs_core.fourier import fft
from lggs_core.simulation.head import Head, axial_grid
from prior_store.store import PriorStore
from tests.gadgets.front import magnitude, run
from tests.raw_scans import Protocol, simulate, three_d
from tests.scan_forms import (
    ALL,
    CALIBRATION,
    COMPLETE,
    LIMITS_1,
    STEP_1,
    error,
    folded,
    from_ge,
    in_unit,
    with_spikes,
    with_zeros,
)


@pytest.fixture
def assemble(tmp_path):
    """The volumes, and the kinds of the severe findings."""

    def assemble(scan):
        context = Context(header=parse_header(scan.xml), store=PriorStore(tmp_path))
        block = Readouts(headers=scan.headers, data=torch.from_numpy(np.stack(scan.data)).cfloat())
        volumes = list(KSpaceAssembly()([block], context))
        return volumes, {each.kind for each in context.report.findings if each.severity == "severe"}

    return assemble


def lines(protocol=None, **changes):
    return simulate(protocol, **{"n_noise_lines": 0} | changes)


def ordered(scan, *keys):
    """By the outermost loop first."""
    return scan[np.lexsort(keys[::-1])].with_headers(scan_counter=np.arange(len(scan.headers)))


def planning(scan, **counts):
    stated = (
        f"<{name}><minimum>0</minimum><maximum>{n - 1}</maximum></{name}>" for name, n in counts.items()
    )
    return scan.with_xml("(?=</encodingLimits>)", "".join(stated))


def in_order(key, protocol=None, **changes):
    scan = lines(protocol, **changes)
    return ordered(scan, key(scan), scan.counter(STEP_1))


def small_3d(**changes):
    return three_d(n_coils=1, **changes)


def random_lines():
    scan = lines(matrix=(1, 96, 96))
    return scan[(np.random.default_rng(0).random(96) < 0.4) | (abs(scan.counter(STEP_1) - 48) < 6)]


WHOLE = {
    "linear": lambda: lines(offsets_mm=(0, 4, 8)),
    "descending": lambda: in_order(lambda scan: -scan.counter(STEP_1)),
    "centric": lambda: in_order(lambda scan: abs(scan.counter(STEP_1) - 20)),
    "shots": lambda: in_order(lambda scan: scan.counter(STEP_1) % 8),
    "even, then odd": lambda: in_order(lambda scan: scan.counter(STEP_1) % 2),
    "slice by slice": lambda: in_order(lambda scan: scan.counter("slice"), offsets_mm=(0, 4, 8, 12)),
    "partial Fourier": lambda: lines(cut_y=(0, 10)),
    "accelerated": lambda: lines(rate=3),
    "accelerated shots": lambda: in_order(lambda scan: scan.counter(STEP_1) % 8, rate=2, calibration="none"),
    "averages": lambda: planning(lines(n_averages=2), average=2),
    "echoes": lambda: planning(lines(n_contrasts=2), contrast=2),
    "3D": lambda: lines(small_3d()),
    "3D, partitions innermost": lambda: in_order(lambda scan: scan.counter(STEP_1), small_3d()),
    "3D CAIPI": lambda: lines(small_3d(rate=3, pattern="caipi")),
}
PATTERNS = {
    "elliptical": lambda: lines(small_3d(pattern="elliptical")),
    "elliptical and accelerated": lambda: lines(small_3d(pattern="elliptical", rate=4, cut_z=(4, 0))),
    "Poisson-disc": lambda: lines(small_3d(pattern="poisson", rate=3)),
    "random lines": random_lines,
}


@pytest.mark.parametrize("form", WHOLE | PATTERNS)
def test_a_cut_is_found_in_any_loop_and_order(form, assemble):
    scan = (WHOLE | PATTERNS)[form]()
    n = len(scan.headers)
    assert assemble(scan)[1] == set()
    for n_kept in (n - 2, n * 9 // 10, n * 3 // 4) if form in WHOLE else (n * 3 // 4,):
        assert "cut-short" in assemble(scan[:n_kept])[1], n_kept


@pytest.mark.parametrize("has_limits", [True, False])
@pytest.mark.parametrize(
    ("size", "first", "last", "n_shots"), [(256, 1, 255, 15), (80, 1, 78, 6), (80, 4, 75, 8), (80, 0, 78, 1)]
)
def test_whole_shots_need_not_fill_the_matrix(size, first, last, n_shots, has_limits, tmp_path):
    scan = lines(matrix=(1, size, 96), n_coils=1)[first : last + 1]
    scan = ordered(scan, (scan.counter(STEP_1) - first) % n_shots, scan.counter(STEP_1))
    _, report = run(scan if has_limits else scan.with_xml(LIMITS_1, ""), tmp_path, [KSpaceAssembly()])
    assert not report.findings


@pytest.mark.parametrize(
    ("kept", "n_averages", "is_doubtful"),
    [*((slice(n), 1, True) for n in (25, 30, 35)), (slice(10, 40), 1, False), (slice(30), 2, False)],
)
def test_without_limits_partial_fourier_at_the_very_end_may_be_a_cut(kept, n_averages, is_doubtful, tmp_path):
    scan = lines(n_averages=n_averages).with_xml(LIMITS_1, "")
    _, report = run(scan[np.isin(scan.counter(STEP_1), np.arange(40)[kept])], tmp_path, [KSpaceAssembly()])
    assert [(each.kind, each.severity) for each in report.findings] == [
        ("cut-short", "warning")
    ] * is_doubtful


@pytest.mark.parametrize("form", ["averages", "echoes"])
def test_a_cut_between_two_passes_is_found_by_the_limits(form, assemble):
    assert assemble(WHOLE[form]()[:40])[1] == {"cut-short"}


def test_slices_of_zeros_are_missing_but_a_line_of_zeros_is_not(assemble):
    scan = lines(offsets_mm=(0, 4))
    assert assemble(with_zeros(scan, scan.counter("slice") == 1))[1] == {"cut-short"}
    assert assemble(with_zeros(scan, scan.counter(STEP_1) > 18))[1] == {"cut-short"}
    (volume,), severe = assemble(with_zeros(scan, np.arange(80) == 9))
    assert (severe, int(volume.kspace.mask.any(-1).sum())) == (set(), 79)


@pytest.mark.parametrize(("n_kept", "n_whole"), [(80, 2), (110, 2), (41, 1)])
def test_a_run_that_ends_early_keeps_its_whole_repetitions(n_kept, n_whole, assemble):
    volumes, severe = assemble(planning(lines(n_repetitions=3), repetition=3)[:n_kept])
    assert (len(volumes), severe) == (n_whole, set())


def test_zeros_between_the_lines_give_the_undersampled_scan(assemble):
    scan, full = lines(rate=4), lines()
    blank = full[~np.isin(full.counter(STEP_1), scan.counter(STEP_1))].with_data(np.zeros_like)
    (expected,), _ = assemble(scan)
    (found,), severe = assemble(scan + blank)
    assert torch.equal(found.kspace.mask, expected.kspace.mask)
    assert torch.equal(found.kspace.samples, expected.kspace.samples)
    assert (found.nominal_acceleration, severe) == (4, set())


@pytest.mark.parametrize("form", ["zero-padded echo", "asymmetric echo said to be centred"])
def test_the_missing_side_of_an_echo_is_not_measured(form, tmp_path):
    (volume,), _ = run(COMPLETE[form](), tmp_path)
    assert int((~volume.geometry.echo).sum()) == (8 if "padded" in form else 10)


@pytest.mark.parametrize("protocol", [Protocol(rate=2, vendor="Siemens"), three_d(n_coils=2)])
def test_spikes_are_repaired_alike_in_blocks_of_any_size(protocol, tmp_path):
    scan = simulate(protocol)
    centre = int(np.argmax([abs(readout).max() for readout in scan.data]))
    spiked = with_spikes(scan, (centre + 2, ALL, 52, 3), (centre, 0, slice(20, 22), 1), (18, ALL, 5, 1000))
    (clean,), _ = run(scan, tmp_path)
    (whole,), report = run(spiked, tmp_path)
    (split,), _ = run(spiked, tmp_path, block_size=7)
    assert torch.equal(whole.kspace.samples, split.kspace.samples)
    assert (whole.kspace.samples - clean.kspace.samples).norm() < 0.003 * clean.kspace.samples.norm()
    assert [(each.kind, each.severity) for each in report.findings] == [("samples", "warning")]


@pytest.mark.parametrize("vendor", ["Siemens", "other"])
@pytest.mark.parametrize("has_spike", [True, False], ids=["a spike", "unlabelled averages"])
def test_noise_that_comes_last_changes_no_verdict(has_spike, vendor, tmp_path):
    scan = simulate(vendor=vendor, n_averages=1 if has_spike else 2).with_headers(average=0)
    scan = with_spikes(scan, (21, ALL, 70, 0.3)) if has_spike else scan
    (early,), expected = run(scan, tmp_path)
    (late,), report = run(scan[16:] + scan[:16], tmp_path, block_size=8)
    assert [each.severity for each in expected.findings] == ["warning"]
    assert [each for each in report.findings if each.kind != "noise"] == list(expected.findings)
    assert (late.kspace.samples - early.kspace.samples).norm() < 1e-3 * early.kspace.samples.norm()


def test_the_peaks_of_a_grid_phantom_are_no_spikes():
    y, x = np.indices((64, 64))
    noise = np.random.default_rng(0).normal(0, 0.01, (64, 64))
    power = (
        abs(
            np.fft.fftshift(
                np.fft.fft2(((y % 8 < 2) | (x % 8 < 4)) & (np.hypot(y - 32, x - 32) < 29)) + noise
            )
        )
        ** 2
    )
    power[5, 9] = power.max()
    found = spikes.find(power, np.stack([0 * y[:, 0], y[:, 0]], 1), np.arange(64), 32)
    assert np.argwhere(found).tolist() == [[5, 9]]


@pytest.mark.parametrize("rate", [2, 3, 4, 6])
def test_a_narrow_echo_on_a_lattice_is_no_spike(rate):
    power = (fft(Head().sample(axial_grid(1, pixel_mm=1.3)).data[0]).abs() ** 2).numpy()
    steps = np.arange(len(power) // 2 % rate, len(power), rate)
    places = np.stack([0 * steps, steps], 1)
    assert not spikes.find(power[steps], places, np.arange(len(steps)), power.shape[1] // 2).any()


def test_each_edge_of_a_siemens_readout_shows_its_own_side(assemble):
    narrow = Protocol(recon_matrix=(1, 40, 24), recon_fov_mm=(4, 160, 96), centre_mm=(25, -7, 13), noise=0)
    images = [magnitude(assemble(lines(narrow, vendor=vendor))[0][0]) for vendor in ("Siemens", "other")]
    np.testing.assert_allclose(*images, atol=1e-3 * images[1].max())


def test_ge_partitions_run_the_way_their_positions_do(tmp_path):
    (volume,), _ = run(from_ge(direction=-1), tmp_path)
    assert error(magnitude(volume), volume.geometry.recon_grid)[0] < 0.012
    assert volume.geometry.slice_thickness_mm == pytest.approx(4.5)


def test_ge_partitions_with_their_own_counter_keep_their_oversampling(assemble):
    scan = lines(small_3d(vendor="GE", recon_matrix=(24, 36, 40), recon_fov_mm=(108, 144, 160)))
    (volume,), severe = assemble(scan)
    assert (volume.geometry.slice_thickness_mm, severe) == (4.5, set())


@pytest.mark.parametrize("vendor", ["GE MEDICAL SYSTEMS", "GE_MEDICAL", "General Electric"])
@pytest.mark.parametrize("n_partitions", [1, 6], ids=["2D", "3D, transformed along z already"])
def test_ge_slices_have_the_encoded_thickness(n_partitions, vendor, assemble):
    scan = lines(vendor=vendor, offsets_mm=range(-15, 15, 5), recon_fov_mm=(5, 160, 192))
    (volume,), severe = assemble(scan.with_xml("<z>1</z>", f"<z>{n_partitions}</z>"))
    assert (volume.geometry.slice_thickness_mm, volume.geometry.grid.shape[0], severe) == (4, 6, set())


def reversed_where(scan, where):
    return replace(
        scan, data=[each[:, ::-1] if flip else each for each, flip in zip(scan.data, where, strict=True)]
    )


def simultaneous():
    scan = lines(rate=2, calibration="separate", offsets_mm=(0, 30), matrix=(1, 40, 96))
    reference, imaging = scan[scan.flagged(CALIBRATION)], scan[~scan.flagged(CALIBRATION)]
    reference = reference.with_data(lambda readout: np.pad(readout, ((0, 0), (0, 48)))).with_headers(
        discard_post=48
    )
    summed = replace(imaging[::2], data=list(np.add(imaging.data[::2], imaging.data[1::2])))
    return (reference + summed).with_xml("<slice>.*?</slice>", "")


SEVERE = {
    "unlabelled echoes": (lambda: lines(n_contrasts=2).with_headers(contrast=0), "samples"),
    "every other line reversed": (
        lambda: reversed_where(lines(n_coils=8, noise=1e-4), np.arange(40) % 2),
        "samples",
    ),
    "an echo reversed": (lambda: reversed_where(lines(n_contrasts=2), np.arange(80) >= 40), "geometry"),
    "simultaneous slices": (simultaneous, "aliasing"),
    "folded view without reference lines": (lambda: folded("none")[16:], "aliasing"),
    "centimetres or a mouse": (lambda: in_unit(lines(), 0.1), "geometry"),
    "one position for two slices": (lambda: lines(offsets_mm=(0, 4)).with_headers(position=0), "geometry"),
    "two center_samples": (lambda: lines().with_headers(slice(10), center_sample=44), "samples"),
    "many spikes": (
        lambda: with_spikes(lines(), *((n, ALL, n * 37 % 96, 9) for n in range(0, 40, 2))),
        "samples",
    ),
    "GE partitions cut short": (lambda: from_ge()[16:-72], "cut-short"),
}


@pytest.mark.parametrize("form", SEVERE)
def test_what_cannot_be_put_right_is_severe(form, assemble):
    make, kind = SEVERE[form]
    assert assemble(make())[1] == {kind}


def test_unlabelled_averages_agree_to_the_noise(assemble):
    for noise in (0.002, 0.5):
        assert assemble(lines(n_averages=2, noise=noise).with_headers(average=0))[1] == set()
