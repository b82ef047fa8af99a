from dataclasses import replace

import numpy as np
import pytest

from gadgets.prior_archive import PriorArchive
from gadgets.slab_joining import SlabJoining
from lggs_core.errors import LggsError
from lggs_core.geometry import Grid
from prior_store.store import PriorStore
from tests.prior_store.exams import GRID
from tests.prior_store.items import make_context, make_provenance, make_reconstruction


@pytest.fixture
def store(tmp_path):
    return PriorStore(tmp_path / "store")


def archive(context, *items):
    assert list(PriorArchive()(items, context)) == list(items)
    return context.report


def test_items_pass_at_once_and_are_stored_at_the_end(store):
    item, context = make_reconstruction(provenance=make_provenance(1)), make_context(store, date="2026-01-05")
    stream = PriorArchive()(["other", item], context)
    assert (next(stream), next(stream)) == ("other", item)
    assert not store.path.exists()
    assert list(stream) == []
    (info,) = store.exams("P1")
    np.testing.assert_array_equal(store.load(info).image, item.volume.data.numpy())
    assert (str(info.date), info.generation, info.guided_by) == ("2026-01-05", 2, "0123456789ab")
    assert (context.report.stored, context.report.warnings) == ([info.id], [])


def test_a_failed_scan_is_not_stored(store):
    def failing():
        yield make_reconstruction()
        raise LggsError("the connection broke")

    with pytest.raises(LggsError):
        list(PriorArchive()(failing(), make_context(store)))
    assert not store.path.exists()


@pytest.mark.parametrize(
    ("kind", "severity", "even_if_cut_short", "is_stored"),
    [
        ("misfit", "warning", False, True),
        ("misfit", "severe", False, False),
        ("misfit", "severe", True, False),
        ("cut-short", "warning", False, False),
        ("cut-short", "severe", True, True),
    ],
)
def test_a_scan_that_may_be_wrong_is_not_stored(store, kind, severity, even_if_cut_short, is_stored):
    context = make_context(store)
    context.report.warn("something is amiss", kind, severity)
    list(PriorArchive(even_if_cut_short=even_if_cut_short)([make_reconstruction()], context))
    assert bool(store.exams("P1")) == is_stored
    assert any(finding.kind == "not-stored" for finding in context.report.findings) != is_stored


def test_the_storing_waits_for_the_delivery_and_heeds_what_it_finds(store):
    def deliver(then):
        context = make_context(store)
        with context.delivery.under_way():
            with context.delivery.under_way():
                archive(context, make_reconstruction())
            assert not store.path.exists()
            then(context.report)
        return context.report.stored

    with pytest.raises(ZeroDivisionError):
        deliver(lambda report: 1 / 0)
    assert deliver(lambda report: report.warn("mirrored", "geometry", "severe")) == []
    assert deliver(lambda report: report.warn("faint ghosts", "misfit")) == [store.exams("P1")[0].id]
    assert store.exams("P1")[0].is_doubtful


def test_one_exam_per_contrast_and_stack_from_the_first_repetition(store):
    volumes = [{"contrast": 0}, {"contrast": 1}, {"contrast": 1, "stack": 1}]
    items = [make_reconstruction(repetition=n, **counters) for n in (2, 1, 3) for counters in volumes]
    archive(make_context(store, te_ms=(5.0, 80.0)), *items)
    exams = [store.load(info) for info in store.exams("P1")]
    assert [exam.info.contrast.te_ms for exam in exams] == [5, 80, 80]
    for exam, item in zip(exams, items[3:6], strict=True):
        np.testing.assert_array_equal(exam.image, item.volume.data.numpy())


@pytest.mark.parametrize(("offset_mm", "depths"), [(12, [8]), (20, [4, 4])])
def test_slabs_are_joined_where_they_tile(store, offset_mm, depths):
    above = Grid.centred(GRID.shape, GRID.steps_mm, (0, 0, offset_mm))
    slabs = (
        make_reconstruction(is_3d=True),
        make_reconstruction(above, make_provenance(0), is_3d=True, stack=1),
    )
    archive(make_context(store), *SlabJoining()(slabs, make_context(store)))
    exams = [store.load(info) for info in store.exams("P1")]
    assert [len(exam.image) for exam in exams] == depths
    np.testing.assert_array_equal(exams[-1].image[-4:], slabs[1].volume.data.numpy())
    np.testing.assert_allclose(exams[-1].grid.position_mm([depths[-1] - 2, 3, 4]), above.centre_mm)
    assert exams[-1].info.generation == 1
    *_, last = SlabJoining()(slabs, make_context(store))
    assert last.provenance.prior.coverage == slabs[1].provenance.prior.coverage * len(depths) / 2


def test_an_unchecked_image_is_not_stored(store):
    report = archive(make_context(store), replace(make_reconstruction(), is_checked=False))
    assert (report.stored, [finding.kind for finding in report.findings]) == ([], ["not-stored"])


@pytest.mark.parametrize(("kind", "is_kept"), [("prior", True), ("mismatch", False)])
def test_a_scan_that_matched_no_prior_does_not_settle_who_the_subject_is(store, kind, is_kept):
    context = make_context(store)
    context = replace(context, header=replace(context.header, patient_sex="F"))
    context.report.warn("something about the prior", kind)
    archive(context, make_reconstruction())
    assert (store.exams("P1")[0].identity.sex is not None) == is_kept


def test_a_replay_is_one_exam(store):
    first, second = (archive(make_context(store), make_reconstruction()) for _ in range(2))
    assert first.stored == second.stored == [info.id for info in store.exams("P1")]
    assert second.warnings == []


def test_a_replay_that_mirrors_the_stored_exam_warns(store):
    item = make_reconstruction()
    archive(make_context(store), replace(item, volume=replace(item.volume, data=item.volume.data.flip(2))))
    assert "very different" in archive(make_context(store), item).warnings[0]


def test_a_replay_under_another_subject_warns(store):
    archive(make_context(store, subject="MISTYPED"), make_reconstruction())
    (warning,) = archive(make_context(store), make_reconstruction()).warnings
    assert "more than one subject" in warning
    assert "MISTYPED" not in warning
    assert len(store.exams("P1")) == 1


def test_a_retrospective_scan_is_never_stored(store):
    report = archive(make_context(store), make_reconstruction(provenance=make_provenance(retrospective=True)))
    assert (store.path.exists(), report.stored, report.warnings) == (False, [], [])


@pytest.mark.parametrize("subject", [None, "Anonymous"])
def test_without_a_subject_the_user_learns_how_to_name_one(store, subject):
    assert "--subject" in archive(make_context(store, subject=subject), make_reconstruction()).warnings[0]
    assert not store.path.exists()


def test_an_unwritable_store_still_delivers_images(store):
    store.path.write_text("a file in the way")
    report = archive(make_context(store), make_reconstruction())
    assert report.stored == []
    assert report.warnings[0].startswith("not stored as a prior")


def test_no_identifier_is_stored(store):
    header = {"patient_name": "Lastname^Given", "patient_birth_date": "1961-02-03", "study_uid": "1.2.840.99"}
    archive(
        make_context(store, subject="ID4711", protocol="t1 lastname ID4711", **header), make_reconstruction()
    )
    content = store.files()[0].read_bytes().lower()
    assert not any(secret in content for secret in (b"lastname", b"1961-02", b"1.2.840.99", b"id4711"))
