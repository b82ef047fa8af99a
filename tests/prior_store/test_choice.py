import datetime as dt
from dataclasses import replace

import pytest

from prior_store.choice import choose
from prior_store.contrast import Contrast, difference, family_of, has_agent
from tests.prior_store.exams import make_info, oblique_grid

SCAN = make_info("scan", "2026-06-01")


def stored(*infos):
    start = dt.datetime(2026, 12, 1, tzinfo=dt.UTC)
    return [replace(info, stored_at=start + dt.timedelta(seconds=n)) for n, info in enumerate(infos)]


def order(scan, *infos, pinned=None):
    return [candidate.info.source for candidate in choose(scan, stored(*infos), pinned).candidates]


def test_the_most_recent_earlier_exam_comes_first():
    exams = make_info("new", "2026-03-01"), make_info("later", "2026-06-02"), make_info("old", "2020-01-01")
    assert order(SCAN, *exams) == ["new", "old"]


def test_no_volume_or_export_of_the_scan_guides_it():
    others = make_info("scan", volume="1.0.0.0"), make_info("scan", "2001-01-01", kind="dicom", method="LGGS")
    assert order(SCAN, SCAN, *others) == []
    assert all(order(SCAN, *others, pinned=other.id) == [] for other in others)


def test_the_scanners_own_image_of_the_scan_does_not_guide_it():
    assert order(SCAN, make_info("pacs", "2026-06-01", kind="dicom")) == []
    undated = make_info("scan", visit=("frame",))
    assert order(undated, make_info("pacs", "2026-06-01", kind="dicom", visit=("study", "frame"))) == []
    assert order(undated, make_info("pacs", "2026-01-01", kind="dicom", visit=("other",))) == ["pacs"]


def test_undated_exams_are_ordered_by_when_they_were_stored():
    a, b, c, d = (make_info(source, time=dt.time(20 - n)) for n, source in enumerate("abcd"))
    assert order(c, a, b) == order(c, a, b, c, d) == ["b", "a"]
    assert order(a, a, b, c, d) == []
    assert "PriorLookup.exam" in choose(a, stored(a, b)).none_because


def test_an_earlier_exam_imported_after_the_scan_is_used():
    assert order(SCAN, SCAN, make_info("import", "2025-01-01", kind="dicom")) == ["import"]


def test_the_time_orders_one_day():
    scan = replace(SCAN, time=dt.time(12))
    before, after = (make_info(str(hour), "2026-06-01", time=dt.time(hour)) for hour in (11, 13))
    assert order(scan, after, scan, before) == ["11"]


def test_a_highly_accelerated_exam_goes_after_a_full_one_and_a_long_chain_last():
    full = make_info("full", "2024-01-01")
    first = make_info("first", "2025-01-01", generation=1, acceleration=5)
    second = make_info("second", "2026-01-01", generation=2, acceleration=5)
    assert order(SCAN, full, first, second) == ["full", "first", "second"]
    assert "accelerated" in choose(SCAN, stored(full, first, second)).candidates[0].reason
    assert "chain" in choose(SCAN, stored(first, second)).candidates[0].reason
    assert order(SCAN, full, first, replace(second, acceleration=3)) == ["second", "full", "first"]


def test_a_doubtful_exam_goes_after_an_older_good_one():
    doubtful = make_info("doubtful", "2026-05-01", is_doubtful=True)
    assert order(SCAN, make_info("good", "2020-01-01"), doubtful) == ["good", "doubtful"]


def test_the_use_of_contrast_agent_counts_for_more_than_age():
    plain, post = Contrast(protocol="t1"), Contrast(protocol="t1_KM")
    for own, other in ((plain, post), (post, plain)):
        exams = make_info("old", "2025-01-01", contrast=own), make_info("today", "2026-06-01", contrast=other)
        assert order(replace(SCAN, contrast=own), *exams) == ["old", "today"]


def test_localisers_never_guide():
    scan = replace(SCAN, grid=oblique_grid((20, 6, 8)))
    named = make_info("named", "2026-01-01", contrast=Contrast(protocol="AAHead_Scout_64ch"))
    thick = make_info("thick", "2026-01-01", oblique_grid((3, 6, 8)), slice_thickness_mm=8)
    assert choose(scan, stored(named, thick)).none_because.endswith("2 are a localiser")


def test_an_exam_that_covers_the_scan_comes_before_a_newer_sliver():
    scan = replace(SCAN, grid=oblique_grid((20, 6, 8)))
    sliver = make_info("sliver", "2026-01-01", oblique_grid((4, 6, 8)))
    assert order(scan, make_info("whole", "2025-01-01", scan.grid), sliver) == ["whole", "sliver"]


def test_within_a_visit_the_closest_kind_of_exam_comes_first():
    exams = (
        make_info("raw", "2026-01-01"),
        make_info("plain", "2026-01-01", kind="dicom"),
        make_info("corrected", "2026-01-01", kind="dicom", distortion_corrected=True),
        make_info("second echo", "2026-01-01", volume="1.0.0.0"),
        make_info("agent", "2026-01-01", contrast=Contrast(agent=True)),
    )
    assert order(SCAN, *exams) == [exam.source for exam in exams]


def test_a_pin_overrides_date_and_contrast():
    scan = replace(SCAN, contrast=Contrast(te_ms=10))
    later = make_info("later", "2027-01-01", contrast=Contrast(te_ms=100))
    assert order(scan, make_info("old", "2020-01-01"), later, pinned=later.id) == ["later"]
    assert order(scan, make_info("old", "2020-01-01"), pinned=later.id) == []


T1 = Contrast(family="spin echo", tr_ms=500, te_ms=12, flip_deg=90)
T2 = Contrast(family="spin echo", tr_ms=5000, te_ms=100, flip_deg=150)
FLASH = Contrast(family="gradient echo", tr_ms=10, te_ms=3, ti_ms=300, flip_deg=15)
FLAIR = replace(T2, tr_ms=7000, ti_ms=2200, inversion=True)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (T1, Contrast(), None),
        (T1, T2, "TR"),
        (T1, replace(T1, tr_ms=0.5, te_ms=0.012), None),
        (replace(T1, tr_ms=0.5, te_ms=0.012), replace(T1, tr_ms=2, te_ms=0.012), "TR"),
        (T1, replace(T1, tr_ms=650, te_ms=9, flip_deg=150), None),
        (T2, replace(T2, te_ms=20), "TE"),
        (T1, replace(T1, family="gradient echo"), "sequence"),
        (FLASH, replace(FLASH, flip_deg=50), "flip angle"),
        (FLASH, replace(FLASH, ti_ms=2500), None),
        (replace(T1, ti_ms=300), replace(T1, inversion=False), None),
        (FLAIR, replace(T2, inversion=False), "inversion"),
        (FLAIR, replace(T2, ti_ms=300), "TI"),
        (FLAIR, replace(FLAIR, inversion=None), None),
        (replace(T1, agent=True), replace(T1, protocol="t1_se_pre"), "contrast agent"),
        (replace(T1, protocol="sol17"), replace(T1, protocol="sol22"), None),
        (Contrast(protocol="t1_head"), Contrast(protocol="t2_head"), "weighting"),
        (Contrast(protocol="t2_tse"), Contrast(protocol="t2_tirm_dark-fluid"), "weighting"),
        (Contrast(protocol="t1_head"), Contrast(protocol="Sag MPRAGE"), None),
    ],
)
def test_contrasts(a, b, expected):
    assert difference(a, b) == difference(b, a) == expected


def test_vendors_words():
    sequences = ["Flash", "GR IR", "*tfl3d1_16ns", "TurboSpinEcho", "SE IR", "SE EP", "EPI", "Unknown", "RM"]
    assert (
        list(map(family_of, sequences))
        == ["gradient echo"] * 3 + ["spin echo"] * 2 + ["echo planar"] * 2 + [None] * 2
    )
    protocols = ["Ax T1 +C", "t1_mpr_KM", "t1_post", "T1 pre-Gd", "t1_space", "posterior fossa"]
    assert [has_agent(Contrast(protocol=name)) for name in protocols] == [True, True, True, False, None, None]
