import matplotlib.image
import numpy as np
import pydicom
import pytest
from typer.testing import CliRunner

from lggs.commands.prior import app
from lggs_core.errors import LggsError
from prior_store.choice import choose
from prior_store.contrast import Contrast
from prior_store.picture import terminal_picture
from prior_store.store import PriorStore
from tests.prior_store.exams import assert_same_in_the_patient, flip_byte, make_exam, oblique_grid
from tests.prior_store.scanner import classic, pixels


@pytest.fixture
def store(tmp_path):
    return PriorStore(tmp_path / "store")


def prior(store, *arguments, answer=None):
    arguments = [*map(str, arguments), "--store", str(store.path)]
    return CliRunner().invoke(app, arguments, input=answer, catch_exceptions=False).output


def test_list(store):
    assert "No exams" in prior(store, "list")
    assert not store.path.exists()
    one = store.add("SECRET", make_exam("a", "2026-01-05", contrast=Contrast(protocol="[/bold] t1\x1b[2J")))
    other = store.add("P2", make_exam("b"))
    everything, own = prior(store, "list"), prior(store, "list", "--subject", "SECRET")
    assert all(text in everything for text in (one.id, other.id, "2026-01-05", "[/bold] t1?[2J"))
    assert one.id in own
    assert other.id not in own
    assert "SECRET" not in everything + own


def test_show(store, tmp_path):
    exam = make_exam(grid=oblique_grid(), generation=2, guided_by="0123456789ab")
    info = store.add("P1", exam)
    assert "by exam 0123456789ab, generation 2" in prior(store, "show", info.id, "-o", tmp_path / "a.png")
    assert matplotlib.image.imread(tmp_path / "a.png")[..., 0].std() > 0.1
    assert {len(line) for line in terminal_picture(exam, 60).plain.splitlines()} == {60}
    with pytest.raises(LggsError, match="no exam of that id"):
        prior(store, "show", "../key")


def test_import(store, tmp_path):
    classic(tmp_path / "in", pixels())
    with pytest.raises(LggsError, match="--date"):
        prior(store, "import", tmp_path / "in", "--date", "4/3/2025")
    with pytest.raises(LggsError, match="does not exist"):
        prior(store, "import", tmp_path / "missing")
    output = prior(store, "import", tmp_path / "in", "--subject", "P1", "--date", "2024-02-03")
    (info,) = store.exams("P1")
    assert str(info.date) == "2024-02-03"
    assert info.id in output


@pytest.mark.parametrize(("name", "options"), [("a.nii.gz", ()), ("dicom", ("--format", "dicom"))])
def test_an_export_imports_as_the_same_scan(store, tmp_path, name, options):
    exam = make_exam(
        grid=oblique_grid(left_handed=True), generation=2, method="LGGS", contrast=Contrast(te_ms=9)
    )
    prior(store, "export", store.add("P1", exam).id, "-o", tmp_path / name, *options)
    other = PriorStore(tmp_path / "other")
    prior(other, "import", tmp_path / name, "--subject", "P1")
    (back,) = map(other.load, other.exams("P1"))
    scale = np.abs(exam.image).max() / back.image.max()
    assert_same_in_the_patient(back.image * scale, back.grid, np.abs(exam.image), exam.grid)
    assert (back.info.generation, back.info.contrast) == (2, exam.info.contrast)
    assert not choose(exam.info, [back.info]).candidates
    assert choose(make_exam("follow-up").info, [back.info]).candidates


def test_an_export_never_joins_another_series_or_patient(store, tmp_path):
    export = ("export", store.add("P1", make_exam()).id, "-o", tmp_path / "out", "--format", "dicom")
    with pytest.raises(LggsError, match="this subject has no exam"):
        prior(store, *export, "--subject", "P2")
    prior(store, *export, "--subject", "P1")
    with pytest.raises(LggsError, match="not empty"):
        prior(store, *export)
    assert [pydicom.dcmread(path).PatientID for path in (tmp_path / "out").iterdir()] == ["P1"] * 4
    assert {path.name for path in tmp_path.iterdir()} == {"store", "out"}


def test_remove(store):
    first, *_ = (store.add("P1", make_exam(source)) for source in "abc")
    store.add("P2", make_exam("d"))
    for arguments in ((), ("--subject", "", "--yes"), ("--subject", "P3", "--yes"), ("", "--subject", "P1")):
        with pytest.raises(LggsError):
            prior(store, "remove", *arguments)
    prior(store, "remove", first.id)
    prior(store, "remove", "--subject", "P1", answer="n\n")
    assert len(store.exams("P1")) == 2
    assert "Removed 2 exams" in prior(store, "remove", "--subject", "P1", answer="y\n")
    assert [info.source for info in store.all_exams()] == ["d"]


def test_verify(store):
    with pytest.raises(LggsError, match="no prior store"):
        prior(store, "verify")
    info, _ = (store.add("P1", make_exam(source)) for source in "ab")
    assert prior(store, "verify").startswith("Verified 2 exams")
    (store.path / "key").chmod(0o644)
    assert "other users have access" in prior(store, "verify")
    flip_byte(store.file_of(info), -1)
    with pytest.raises(LggsError, match="1 of 2 exams"):
        prior(store, "verify")
