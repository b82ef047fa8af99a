import subprocess
import sys
from dataclasses import replace

import pytest

from gadgets.prior_registration import notes_on
from gadgets.scan.findings import findings_of
from gadgets.scan.report import PriorUse, Report
from lggs.cohort.index import Row, write_index
from lggs_core.registration import SAME_HEAD

PRIOR = PriorUse(
    exam="a", date=None, chosen_because="", generation=1, transform=[], rotation_deg=5, shift_mm=9,
    match_score=0.85, coverage=0.97,
)  # fmt: skip


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"match_score": SAME_HEAD + 0.02}, "only just passed"),
        ({"coverage": 0.6}, "only 60%"),
        ({"rotation_deg": 22}, "turned 22°"),
        ({"generation": 3}, "chain of 3"),
    ],
)
def test_a_doubtful_prior_gets_a_note(change, words):
    assert list(notes_on(PRIOR)) == []
    (note,) = notes_on(replace(PRIOR, **change))
    assert words in note


def report_with(*severities):
    report = Report()
    for n, severity in enumerate(severities):
        report.warn(f"{severity} {n}", "other", severity)
    return report.as_dict()


def test_the_worst_finding_comes_first_and_a_note_is_no_warning():
    report = report_with("note", "warning", "severe")
    assert [each.sentence for each in findings_of(report)] == ["severe 2", "warning 1", "note 0"]
    assert (report["warnings"], report["is_suspect"]) == (["severe 2", "warning 1"], True)


def test_the_index_ranks_by_severity(tmp_path):
    reports = {
        "scan-fine": report_with(),
        "scan-notes": report_with("note", "note", "note"),
        "scan-warning": report_with("warning"),
        "scan-both": report_with("note", "warning"),
        "scan-failed": None,
        "scan-suspect": report_with("severe"),
    }
    write_index(tmp_path / "index.html", [Row(name, report, None, None) for name, report in reports.items()])
    assert sorted(reports, key=(tmp_path / "index.html").read_text().index) == [*reports][::-1]


def test_an_index_needs_no_pytorch():
    code = "import sys, lggs.cohort.index; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
