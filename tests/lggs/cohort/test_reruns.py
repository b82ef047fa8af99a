"""Order, priors and reruns. The tasks run in this process, which spares starting others."""

import datetime as dt
import json
import re
import shutil
from pathlib import Path

import h5py
import pytest

from benchmarks.cohort import pixels_in, summary_in, write_visit
from lggs.cohort.record import Record
from lggs.cohort.spec import PipelineSpec
from lggs.cohort.summary import as_table, tally
from lggs_core.errors import LggsError
from lggs_core.network.weights import GUIDED
from pipelines.outputs.files import write_images
from prior_store.store import PriorStore

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_this_process")]

A, B, C = "a.h5,P1,2026-01-01", "b.h5,P1,2026-02-01", "c.h5,P1,2026-03-01"


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    """Of one head, with neither subject nor date in their headers."""
    folder = tmp_path_factory.mktemp("visits")
    for month, name in enumerate("abc", 1):
        write_visit(folder / f"{name}.h5", 1, month)
    return folder


@pytest.fixture
def recon(visits, lggs, tmp_path):
    """Runs a manifest of these rows, and gives the summary's rows by the scan's stem."""
    shutil.copytree(visits, tmp_path, dirs_exist_ok=True)

    def run(*rows, options="", out="out", fails=False):
        Path("m.csv").write_text("\n".join(["path,subject,date", *rows]))
        lggs(f"recon m.csv -o {out} {options}", fails=fails)
        return {Path(row["scan"]).stem: row for row in summary_in(tmp_path / out)}

    return run


def column(rows, name):
    return [rows[stem][name] for stem in sorted(rows)]


def stored_dates(subject):
    return sorted(str(exam.date) for exam in PriorStore().exams(subject))


def test_a_rerun_does_only_what_is_missing_and_keeps_rows_and_pages(recon):
    first = recon(B, A, options="--report out/index.html")
    assert column(first, "prior_date") == ["", "2026-01-01"]
    again = recon(C, B, A, options="--report out/index.html")
    assert column(again, "status") == ["skipped", "skipped", "done"]
    assert again["b"] == first["b"] | {"status": "skipped"}
    for name in "abc":
        assert f"index_pages/{name}.html" in Path("out/index.html").read_text()
        assert Path(f"out/index_pages/{name}.html").exists()
    Path("out/a.nii.gz").unlink()
    assert column(recon(A, B, C, options="--report r.json"), "status") == ["done", "skipped", "skipped"]
    assert [report["guided"] for report in json.loads(Path("r.json").read_text()).values()] == [
        False,
        True,
        True,
    ]


@pytest.mark.parametrize("rows", [(A, B, C), ("a.h5,P1,", "b.h5,P1,", "c.h5,P1,")], ids=["dated", "undated"])
def test_a_repaired_first_visit_gives_what_a_fresh_run_would(recon, visits, rows):
    Path("a.h5").write_text("broken")
    assert column(recon(*rows, fails=True), "method") == ["", "unguided network", "LGGS"]
    shutil.copy(visits / "a.h5", ".")
    assert column(recon(*rows), "status") == ["done"] * 3
    recon(*rows, out="fresh", options="--store fresh-store")
    assert pixels_in(Path("out")) == pixels_in(Path("fresh"))
    last = recon(*rows)
    assert column(last, "status") == ["skipped"] * 3
    assert ("the order of the list" in last["c"]["attention"]) == (rows[0] != A)


def test_other_settings_redo_all_but_a_study_leaves_the_priors(recon):
    recon(A, B)
    setting = "--set compression.n_coils=3"
    assert column(recon(A, B, options=setting), "status") == ["done", "done"]
    recon(A, B, out="fresh", options=f"{setting} --store fresh-store")
    assert pixels_in(Path("out")) == pixels_in(Path("fresh"))
    before = PriorStore().exams("P1")[0]
    recon(A, options="--set undersampling.acceleration=4")
    assert PriorStore().exams("P1")[0].stored_at == before.stored_at
    assert PriorStore().exams("P1")[0].method == "coil combination"


def test_the_digest_follows_the_content_of_weights_and_gadgets(tmp_path, monkeypatch):
    weights = Path(shutil.copy(GUIDED, tmp_path / "w.safetensors"))

    def digest():
        return PipelineSpec.checked("lggs", {"network.guided_weights": str(weights)}).digest

    first = digest()
    assert digest() == first
    content = bytearray(weights.read_bytes())
    content[-4] ^= 1
    weights.write_bytes(content)
    assert (second := digest()) != first
    monkeypatch.setattr("lggs.cohort.spec.version", lambda name: "99")
    assert digest() != second


def test_a_corrected_row_moves_the_exam_before_it_can_guide(recon):
    assert column(recon("b.h5,P1,2026-02-01", "c.h5,P1,2026-01-03"), "prior_date") == ["2026-01-03", ""]
    assert column(recon(B, C), "prior_date") == ["", "2026-02-01"]
    assert stored_dates("P1") == ["2026-02-01", "2026-03-01"]
    assert column(recon("b.h5,P2,2026-02-01", C), "method") == ["unguided network"] * 2
    assert (stored_dates("P1"), stored_dates("P2")) == (["2026-03-01"], ["2026-02-01"])


def test_new_data_replace_the_same_visit_but_not_another(recon):
    recon(A)
    write_visit(Path("a.h5"), 1, 1, seed=1)
    assert recon(A)["a"]["status"] == "done"
    assert stored_dates("P1") == ["2026-01-01"]
    shutil.copy("b.h5", "a.h5")
    assert recon("a.h5,P1,2026-02-01")["a"]["prior_date"] == "2026-01-01"


def test_the_manifests_date_wins_and_another_runs_exams_are_never_changed(recon):
    write_visit(Path("a.h5"), 1, 1, date=dt.date(2030, 1, 1))
    assert recon(A, B)["b"]["prior_date"] == "2026-01-01"
    rows = recon("a.h5,P1,2026-05-01", B, out="other", fails=True)
    assert all("under another date" in row["attention"] for row in rows.values())
    assert stored_dates("P1") == ["2026-01-01", "2026-02-01"]


def test_a_subject_with_two_patients_or_data_with_two_subjects_is_refused(recon):
    for seed, name in enumerate("xy", 1):
        write_visit(Path(f"{name}.h5"), 1, 1, subject=f"ID{seed}", seed=seed)
    shutil.copy("b.h5", "copy.h5")
    rows = recon(A, B, "copy.h5,P3,2026-02-01", "x.h5,P2,", "y.h5,P2,", fails=True)
    assert column(rows, "status") == ["done", *["failed"] * 4]
    assert "same raw data" in rows["copy"]["attention"]
    assert "--ids-may-differ" in rows["x"]["attention"]
    assert len(PriorStore().all_exams()) == 1
    assert column(recon("x.h5,P2,", "y.h5,P2,", options="--ids-may-differ"), "status") == ["done"] * 2


def test_a_result_outlives_its_raw_file(recon):
    recon(A)
    Path("a.h5").unlink()
    assert "earlier run is still there" in recon(A, fails=True)["a"]["attention"]
    assert Path("out/a.nii.gz").exists()
    assert stored_dates("P1") == ["2026-01-01"]


def test_dicom_written_just_before_a_kill_is_replaced(recon, monkeypatch):
    write = Record.write

    def die_when_finished(record, *where):
        if record.results["dicom"].made_from:
            raise KeyboardInterrupt
        write(record, *where)

    with monkeypatch.context() as patch:
        patch.setattr(Record, "write", die_when_finished)
        with pytest.raises(FileNotFoundError, match="summary"):
            recon(A, options="--format dicom", fails=True)
    for status in ("done", "skipped"):
        assert recon(A, options="--format dicom")["a"]["status"] == status
        assert len(list(Path("out/a").iterdir())) == 3


def test_file_names_stay_text_in_the_summary(recon):
    rows = recon("=1+1.h5,,", "x;@cmd.h5,,", fails=True)
    assert [row["scan"] for row in rows.values()] == ["'=1+1.h5", "x;'@cmd.h5"]


def test_a_rerun_does_not_bring_back_a_removed_subject(recon, lggs):
    recon(A, B)
    results = pixels_in(Path("out"))
    for path in Path("out/.lggs").glob("*.json"):  # as version 0.3 wrote them
        record = json.loads(path.read_text())
        report = record["results"]["nifti"]["report"]
        del record["stored"], report["findings"], report["is_suspect"]
        path.write_text(json.dumps(record))
    lggs("prior remove --subject P1 --yes")
    rows = recon(A, B)
    assert column(rows, "status") == ["skipped"] * 2
    assert all("was removed" in text for text in column(rows, "attention"))
    assert pixels_in(Path("out")) == results
    Path("out/a.nii.gz").unlink()
    for status in ("done", "skipped"):
        assert recon(A, B)["a"]["status"] == status
        assert stored_dates("P1") == []
    recon(A, out="asked")
    assert stored_dates("P1") == ["2026-01-01"]


def test_a_scan_that_turns_out_suspect_comes_first_and_leaves_the_store(recon, monkeypatch):
    def doubting(volumes, path, kind, context):
        write_images(volumes, path, kind, context)
        if context.subject == "P2":
            context.report.warn("it does not fit", "misfit", "severe")

    rows = A, "b.h5,P2,2026-02-01"
    recon(*rows)
    Path("out/b.nii.gz").unlink()
    monkeypatch.setattr("pipelines.api.write_images", doubting)
    summary = list(recon(*rows).values())
    assert [(row["scan"], row["suspect"]) for row in summary] == [("b.h5", "SUSPECT"), ("a.h5", "")]
    assert "SUSPECT" in as_table(summary)[-1]
    assert tally(summary).endswith("1 of them SUSPECT")
    assert stored_dates("P2") == []


def test_birth_dates_must_agree_across_runs_unless_ids_may_differ(recon):
    for name, born in (("a", "1950-02-03"), ("b", "1951-02-03")):
        with h5py.File(f"{name}.h5", "r+") as file:
            subject = f"<subjectInformation><patientBirthdate>{born}</patientBirthdate></subjectInformation>"
            file["dataset/xml"][0] = re.sub(
                rb"<subjectInformation ?/>", subject.encode(), file["dataset/xml"][0]
            )
    recon(A)
    assert "another person" in recon(B)["b"]["attention"]
    assert stored_dates("P1") == ["2026-01-01"]
    assert recon(B, options="--ids-may-differ")["b"]["prior_date"] == "2026-01-01"
    assert stored_dates("P1") == ["2026-01-01", "2026-02-01"]


def test_nothing_is_stored_if_the_result_cannot_be_written(recon, monkeypatch):
    def full_disk(*arguments):
        raise LggsError("no space left")

    monkeypatch.setattr("pipelines.api.write_images", full_disk)
    assert recon(A, fails=True)["a"]["attention"] == "no space left"
    assert stored_dates("P1") == []
