import datetime as dt
from dataclasses import replace

import pytest
import torch

from gadgets.items import Encoded, Measurement, WithCandidates
from gadgets.prior_archive import PriorArchive
from gadgets.prior_lookup import PriorLookup
from lggs_core.kspace import KSpace
from prior_store.store import PriorStore
from tests.prior_store.items import make_context, make_frame, make_reconstruction


@pytest.fixture
def store(tmp_path):
    return PriorStore(tmp_path / "store")


def make_encoded(step=2, **counters):
    mask = torch.zeros(4, 6, 8, dtype=torch.bool)
    mask[:, ::step] = True
    measurement = Measurement(
        kspace=KSpace.from_dense(torch.ones(4, 1, 6, 8), mask),
        reference=None,
        geometry=make_frame(**counters),
        noise_std=1,
        nominal_acceleration=step,
    )
    return Encoded(measurement=measurement, maps=None, low_res=None)


def visit(context, **counters):
    list(PriorArchive()([make_reconstruction(**counters)], context))
    return context.report.stored[-1]


def look_up(context, encoded=None, **properties):
    """The ids of the candidates, or the reason that there are none."""
    (item,) = PriorLookup(**properties)([encoded or make_encoded()], context)
    return (
        [each.info.id for each in item.candidates]
        if isinstance(item, WithCandidates)
        else item.unguided_because
    )


def test_only_the_subjects_earlier_exams_are_offered(store):
    old, new, _ = (visit(make_context(store, year, f"{year}-01-01")) for year in (2024, 2025, 2027))
    visit(make_context(store, 1, "2025-06-01", subject="P2"))
    assert look_up(make_context(store, date="2026-01-01")) == [new, old]
    assert look_up(make_context(store, date="2026-01-01"), n_candidates=1) == [new]
    assert "3 are later" in look_up(make_context(store, date="2020-01-01"))


def test_fully_sampled_scans_and_other_items_pass_unchanged(store):
    visit(make_context(store, 1))
    items = ["other", make_encoded(step=1)]
    assert list(PriorLookup()(items, make_context(store))) == items


def test_the_reasons_for_having_no_prior(store):
    assert "no earlier exam" in look_up(make_context(store))
    assert "--subject" in look_up(make_context(store, subject=None))
    assert "--subject" in look_up(make_context(store, subject="xxxxxxxx"))
    assert not store.path.exists()
    visit(make_context(store, 1, te_ms=(100.0,)))
    assert "another contrast (TE differs)" in look_up(make_context(store, te_ms=(10.0,)))


def test_an_undated_replay_chooses_as_the_first_time(store):
    first = visit(make_context(store, 1))
    assert look_up(make_context(store, 2)) == [first]
    visit(make_context(store, 2))
    visit(make_context(store, 3))
    assert look_up(make_context(store, 2)) == [first]
    assert isinstance(look_up(make_context(store, 1)), str)


def test_real_siemens_headers_without_dates(store):
    timing = {"tr_ms": (100.0,), "te_ms": (10.0,)}
    first = visit(make_context(store, 1, protocol="sol17", time=dt.time(18), ti_ms=(300.0,), **timing))
    assert look_up(make_context(store, 2, protocol="sol22", time=dt.time(9), ti_ms=(900.0,), **timing)) == [
        first
    ]


def test_each_echo_gets_its_own_prior(store):
    echoes = [visit(make_context(store, 1, te_ms=(10.0, 90.0)), contrast=n) for n in range(2)]
    for n, exam in enumerate(echoes):
        assert look_up(make_context(store, te_ms=(10.0, 90.0)), make_encoded(contrast=n)) == [exam]


def test_a_pin_reaches_neither_the_scan_itself_nor_another_subject(store):
    itself, later = visit(make_context(store)), visit(make_context(store, 1))
    stranger = visit(make_context(store, 2, subject="P2"))
    assert look_up(make_context(store), exam=later) == [later]
    for exam, reason in ((itself, "this scan itself"), (stranger, "not among this subject's")):
        context = make_context(store)
        assert reason in look_up(context, exam=exam)
        assert reason in context.report.warnings[0]


def test_trouble_in_the_store_is_a_warning(store):
    sound, corrupt = visit(make_context(store, 1)), visit(make_context(store, 2))
    store.find(corrupt).write_bytes(b"")
    context = make_context(store)
    assert look_up(context) == [sound]
    assert f"{corrupt} is corrupt" in context.report.warnings[0]
    (store.path / "key").unlink()
    assert "no key" in look_up(context)
    assert "no key" in context.report.warnings[1]


def test_no_number_of_newer_exams_crowds_out_an_older_one(store):
    own = visit(make_context(store, 9, "2020-01-01"))
    for month in range(1, 7):
        visit(make_context(store, month, f"2025-0{month}-01"))
    assert own in look_up(make_context(store, date="2026-01-01"))


@pytest.mark.parametrize(("year", "notes"), [(2027, []), (2025, [("prior", "note")])])
def test_earlier_exams_that_are_of_no_use_draw_a_note(store, year, notes):
    visit(make_context(store, 1, f"{year}-01-01", te_ms=(100.0,)))
    look_up(context := make_context(store, date="2026-01-01", te_ms=(10.0,)))
    assert [(finding.kind, finding.severity) for finding in context.report.findings] == notes


def test_another_person_is_neither_guided_nor_stored_unless_the_user_vouches(store):
    own = visit(make_context(store, 1, patient_birth_date="1950-02-03"))
    assert look_up(make_context(store, patient_birth_date="19500203", patient_sex="F")) == [own]
    stranger = make_context(store, patient_birth_date="1981-11-12")
    assert "birth date" in look_up(stranger, exam=own)
    list(PriorArchive()([make_reconstruction()], stranger))
    assert [finding.kind for finding in stranger.report.findings] == ["identity"]
    assert [info.id for info in store.exams("P1")] == [own]
    assert look_up(replace(stranger, ids_may_differ=True)) == [own]
