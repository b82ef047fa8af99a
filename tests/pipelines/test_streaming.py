"""Work while lines arrive, and slices as they finish. Nothing here is timed; events are put in order."""

import shutil
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from gadgets.items import Measurement, Readouts
from gadgets.noise_whitening import NoiseWhitening
from gadgets.parts import whole_images
from lggs_core import batches, calibration, problem, registration
from lggs_core.errors import LggsError
from pipelines.api import make_context, reconstruct
from pipelines.inputs.mrd_file import open_scan
from pipelines.loading.loader import load_pipeline
from pipelines.runner import run
from prior_store.store import PriorStore
from tests.gadgets import front
from tests.raw_scans import simulate, three_d
from tests.scan_forms import NOISE, STEP_1

pytestmark = pytest.mark.slow

END = "end of the readouts"
SLICES = (0, 4, 8)
TALL = {"matrix": (1, 64, 96), "recon_matrix": (1, 64, 48), "offsets_mm": SLICES}
"""With lines beyond those that calibration may use."""

FORMS = {
    "embedded": lambda: simulate(**TALL, rate=2),
    "fully sampled": lambda: simulate(**TALL),
    "compressed coils": lambda: simulate(**TALL, rate=4, n_coils=20),
    "asymmetric echo": lambda: simulate(**TALL, rate=2, cut_echo=16, cut_y=(8, 0), vendor="Siemens"),
    "separate": lambda: simulate(**TALL, rate=2, calibration="separate"),
    "no noise lines": lambda: simulate(**TALL, rate=2, n_noise_lines=0),
    "no centre in the limits": lambda: simulate(**TALL, rate=2).with_xml("<center>32</center>", ""),
    "3D": lambda: simulate(three_d(matrix=(48, 20, 32), recon_matrix=(48, 20, 16), rate=2, n_coils=14)),
}


@pytest.fixture(scope="module")
def pipeline():
    return load_pipeline()


@pytest.fixture
def events(monkeypatch):
    """The slow steps, in the order in which they start."""
    events = []

    def watch(owner, name, event):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: events.append(event) or function(*a, **k))

    watch(calibration, "estimate_maps", "maps")
    watch(registration, "register", "registration")
    watch(problem, "subtract_mean", "solve")
    return events


@pytest.fixture
def slice_by_slice(monkeypatch):
    """As for a clinical matrix; small planes would share a batch."""
    monkeypatch.setitem(batches.BATCH_PIXELS, "cpu", 1)


@pytest.fixture
def live(pipeline, events, tmp_path):
    def live(path, block_size=4, store=tmp_path / "store", pipeline=pipeline, at_end=lambda: None):
        def readouts():
            yield from scan.readouts(block_size)
            events.append(END)
            at_end()

        events.clear()
        with open_scan(path) as scan:
            context, parts = make_context(scan.header, store, "P1", "cpu"), []
            for part in run(pipeline, readouts(), context):
                events.append("image")
                parts.append(part)
        return parts, context.report

    return live


def assert_as_replayed(parts, path, store, **options):
    replayed = reconstruct(path, store=store, subject="P1", device="cpu", **options).images
    for image, expected in zip(whole_images(parts), replayed, strict=True):
        np.testing.assert_array_equal(image.pixels, expected.pixels)
        assert (image.provenance, image.full_scale) == (expected.provenance, expected.full_scale)
        assert image.warnings == expected.warnings


def test_maps_and_registration_precede_the_last_readout(live, events, follow_up, store_with_prior):
    for _ in range(2):  # the second time, the scan itself is the newest exam in the store
        parts, report = live(follow_up.path, store=store_with_prior)
        assert events[:4] == ["maps", "registration", END, "solve"]
        assert set(events[4:]) == {"solve", "image"}
        assert report.volumes[0].prior.exam == PriorStore(store_with_prior).exams("P1")[0].id
    assert_as_replayed(parts, follow_up.path, store_with_prior)


def test_a_file_gets_no_early_pass(events, follow_up, store_with_prior):
    assert "(early pass)" not in reconstruct(follow_up.path, store=store_with_prior).report.seconds


@pytest.mark.parametrize("form", FORMS)
def test_every_form_has_its_maps_early_and_the_same_bits_in_any_blocks(form, live, events, tmp_path):
    path = FORMS[form]().write(tmp_path / "scan.h5")
    for block_size in (1, 7):
        parts, _ = live(path, block_size)
        assert "maps" not in events[events.index(END) :]
        assert_as_replayed(parts, path, tmp_path / "store")


@pytest.mark.parametrize("late", ["average", "slice", "noise"])
def test_a_wrong_guess_is_redone(late, live, events, tmp_path):
    scan, other = simulate(**TALL, rate=2), simulate(**TALL | {"offsets_mm": (*SLICES, 12)}, rate=2, seed=1)
    is_noise, counter = other.flagged(NOISE), other.counter("slice")
    is_central = abs(other.counter(STEP_1) - 32) < 8
    scan += {
        "average": other[is_central & (counter == 0)][:1].with_headers(average=1),
        "slice": other[(counter == 3) & (other.counter(STEP_1) < 44)],
        "noise": other[is_noise],
    }[late]
    path = scan.write(tmp_path / "scan.h5")
    parts, _ = live(path)
    assert events[:3] == ["maps", END, "maps"]
    assert_as_replayed(parts, path, tmp_path / "store")


def test_a_prior_that_is_removed_during_the_scan_does_not_guide(live, events, follow_up, store_with_prior):
    store = PriorStore(store_with_prior)
    _, report = live(follow_up.path, store=store_with_prior, at_end=lambda: store.remove_subject("P1"))
    assert "registration" in events
    assert not report.guided


def test_a_scan_that_the_early_pass_took_for_its_own_prior_is_not_guided_by_it(
    live, events, follow_up, tmp_path
):
    path = shutil.copy(follow_up.path, tmp_path / "scan.h5")
    with open_scan(path) as scan:  # stored under another date, so only the fingerprint can tell
        header = replace(scan.header, date=scan.header.date.replace(month=1))
        list(run(load_pipeline(), scan.readouts(), make_context(header, tmp_path / "store", "P1", "cpu")))
    _, report = live(path)
    assert events[:3] == ["maps", "registration", END]
    assert not report.guided


def test_a_scan_that_breaks_off_after_its_early_pass_gives_and_stores_nothing(live, events, tmp_path):
    def break_off():
        raise LggsError("the connection broke")

    with pytest.raises(LggsError, match="broke"):
        live(FORMS["embedded"]().write(tmp_path / "scan.h5"), at_end=break_off)
    assert events == ["maps", END]
    assert not (tmp_path / "store").exists()


def test_a_scan_whose_images_are_abandoned_stores_nothing(pipeline, slice_by_slice, tmp_path):
    with open_scan(FORMS["embedded"]().write(tmp_path / "scan.h5")) as scan:
        parts = run(pipeline, scan.readouts(), make_context(scan.header, tmp_path / "store", "P1", "cpu"))
        assert len(next(parts).pixels) == 1
        parts.close()
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("rehearses", [False, True])
def test_a_users_gadget_joins_the_early_pass_only_if_it_asks_and_cannot_fail_by_it(
    rehearses, pipeline, live, tmp_path
):
    seen = []

    @dataclass(frozen=True)
    class Fussy:
        rehearses: bool

        def __call__(self, items, context):
            for item in items:
                if isinstance(item, Measurement):
                    seen.append(context.is_early_pass)
                    assert item.kspace.mask[:, -2].all()
                yield item

    gadgets = list(pipeline.items())
    gadgets.insert(2, ("fussy", Fussy(rehearses)))
    assert live(FORMS["embedded"]().write(tmp_path / "scan.h5"), pipeline=dict(gadgets))[0]
    assert seen == [True] * rehearses + [False]


def test_slices_leave_before_the_rest_is_solved(live, events, slice_by_slice, tmp_path):
    n_slices = 2 * torch.get_num_threads() + 3  # more than may be solved ahead
    live(simulate(rate=2, offsets_mm=range(n_slices)).write(tmp_path / "scan.h5"))
    assert events.count("solve") == events.count("image") == n_slices
    assert "solve" in events[events.index("image") :]


@pytest.mark.parametrize(("name", "rate"), [("lggs", 1), ("unguided", 2), ("compressed-sensing", 2)])
def test_parts_tile_their_volume_on_one_scale(name, rate, live, slice_by_slice, tmp_path):
    path = simulate(rate=rate, offsets_mm=SLICES, n_contrasts=2).write(tmp_path / "scan.h5")
    parts, report = live(path, pipeline=load_pipeline(name))
    assert [part.first_slice for part in parts] == [0, 1, 2] * 2
    assert len(report.volumes) == 2
    for part in parts:
        assert part.grid.shape == part.pixels.shape
        assert part.grid.centre_mm == pytest.approx(
            part.geometry.recon_grid.position_mm([part.first_slice, 20, 24])
        )
    for image, own in zip(whole_images(parts), (parts[:3], parts[3:]), strict=True):
        assert image.grid.matches(image.geometry.recon_grid)
        assert {part.full_scale for part in own} == {image.full_scale}
        assert 0.15 < image.pixels.max() / image.full_scale < 0.5


def test_the_parts_are_stored_as_one_exam(live, slice_by_slice, tmp_path):
    parts, _ = live(simulate(offsets_mm=SLICES, n_repetitions=2).write(tmp_path / "scan.h5"))
    store = PriorStore(tmp_path / "store")
    (exam,) = map(store.load, store.exams("P1"))
    np.testing.assert_array_equal(abs(exam.image), whole_images(parts)[0].pixels)


def test_a_3d_scan_leaves_whole(live, slice_by_slice, tmp_path):
    (image,), _ = live(simulate(three_d()).write(tmp_path / "scan.h5"))
    assert image.pixels.shape == image.geometry.recon_grid.shape


def test_lines_are_whitened_as_they_arrive(tmp_path):
    with open_scan(simulate().write(tmp_path / "scan.h5")) as scan:
        blocks = scan.readouts(8)
        items = NoiseWhitening()(blocks, make_context(scan.header, tmp_path / "store", None, "cpu"))
        taken = [next(items) for _ in range(4)]  # two blocks of noise, and two of lines
        assert all(isinstance(item, Readouts) and item.whitened for item in taken)
        assert len(list(blocks)) == 3


@pytest.mark.parametrize("n_early", [0, 1, 8])
def test_late_noise_counts_as_if_it_had_come_first(n_early, tmp_path):
    scan = simulate().with_data(lambda readout: np.insert(readout, 2, 0, 0))
    (expected,), _ = front.run(scan, tmp_path)
    (late,), report = front.run(scan[:n_early] + scan[16:] + scan[n_early:16], tmp_path, block_size=5)
    torch.testing.assert_close(late.kspace.samples, expected.kspace.samples, atol=1e-3, rtol=1e-5)
    assert late.noise_std == 1
    assert len(report.warnings) == 1  # of the dead coil
