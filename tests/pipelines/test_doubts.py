import datetime as dt
import subprocess
import sys
from dataclasses import replace

import pytest

from gadgets.findings import Finding
from gadgets.report import PriorUse, Provenance, Report
from lggs_core.registration import SAME_HEAD
from lggs_core.simulation.head import axial_grid
from pipelines.report.doubts import doubts
from prior_store.choice import choose
from prior_store.contrast import Contrast
from prior_store.exam import ExamInfo

PRIOR = PriorUse(
    exam="a", date=None, chosen_because="", generation=1, transform=[], rotation_deg=5, shift_mm=9,
    match_score=0.85, coverage=0.97,
)  # fmt: skip
MADE = Provenance(method="", nominal_acceleration=8, effective_acceleration=4, retrospective=False)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"match_score": SAME_HEAD + 0.02}, "only just passed"),
        ({"coverage": 0.6}, "only 60%"),
        ({"rotation_deg": 22}, "turned 22°"),
        ({"generation": 3}, "chain of 3"),
    ],
)
def test_a_doubtful_prior_is_named_once_after_the_warnings(change, words):
    fine, doubtful = replace(MADE, prior=PRIOR), replace(MADE, prior=replace(PRIOR, **change))
    assert doubts(Report([fine]).as_dict()) == []
    warning, doubt = doubts(
        Report([fine, doubtful, doubtful], findings=[Finding("other", "warning", "careful")]).as_dict()
    )
    assert (warning, words in doubt) == ("careful", True)


@pytest.mark.parametrize(
    ("years", "is_doubtful"), [([], False), ([2027], False), ([2025], True), ([2027, 2025], True)]
)
def test_an_unguided_scan_is_doubtful_only_if_earlier_exams_were_of_no_use(years, is_doubtful):
    def exam(year, te_ms):
        date, contrast = dt.date(year, 1, 1), Contrast(te_ms=te_ms)
        return ExamInfo(source=str(year), grid=axial_grid(4), date=date, contrast=contrast)

    because = choose(exam(2026, 5), [exam(year, 90) for year in years]).none_because
    assert doubts(Report([replace(MADE, unguided_because=because)]).as_dict()) == [because] * is_doubtful


def test_an_index_needs_no_pytorch():
    code = "import sys, pipelines.report.index; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
