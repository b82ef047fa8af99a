import datetime as dt
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lggs_core.errors import LggsError
from prior_store.contrast import Contrast
from prior_store.store import Exam, PriorStore
from prior_store.subjects import usable_subject
from prior_store.verify import verify
from tests.prior_store.exams import GRID, flip_byte, make_exam, oblique_grid


def test_an_exam_comes_back_exactly(store):
    exam = make_exam(date="2026-01-05", grid=oblique_grid(), contrast=Contrast(tr_ms=500), generation=2)
    store.add("P1", exam)
    (info,) = PriorStore(store.path).exams("P1")
    loaded = store.load(info)
    assert loaded.image.dtype == np.complex64
    np.testing.assert_array_equal(loaded.image, exam.image)
    np.testing.assert_array_equal(loaded.grid.affine, exam.grid.affine)
    assert (info.id, info.date, info.generation) == (exam.info.id, dt.date(2026, 1, 5), 2)
    assert info.contrast == exam.info.contrast


def test_reading_creates_nothing(store):
    assert store.exams("P1") == store.all_exams() == []
    assert not store.path.exists()


def test_the_default_place(tmp_path, monkeypatch):
    monkeypatch.setenv("LGGS_STORE", str(tmp_path / "moved"))
    assert PriorStore().path == tmp_path / "moved"
    monkeypatch.delenv("LGGS_STORE")
    assert PriorStore().path.parts[-2:] == ("lggs", "store")


def test_the_first_copy_of_an_exam_stays(store):
    first = store.add("P1", make_exam())
    again = store.add("P1", replace(make_exam(), image=np.ones(GRID.shape)))
    assert again.stored_at == first.stored_at
    assert len(store.exams("P1")) == 1
    np.testing.assert_array_equal(store.load(again).image, make_exam().image)


def test_subjects_are_kept_apart_and_inside_the_store(store, tmp_path):
    subjects = ["P1", "p1", "01", "1", "../P1", "/etc/P1", "Müller", "a" * 5000]
    for n, subject in enumerate(subjects):
        store.add(subject, make_exam(f"scan {n}"))
    assert [[info.source for info in store.exams(s)] for s in subjects] == [[f"scan {n}"] for n in range(8)]
    assert list(tmp_path.iterdir()) == [store.path]
    assert store.exams(" P1 ")[0].source == "scan 0"
    assert store.exams("Mu\u0308ller")[0].source == "scan 6"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "  ",
        "Anonymous",
        "ANON",
        "anonymized^anonymized",
        "xxxxxxxx",
        "XXX-XX",
        "0000",
        "N/A",
        "..",
        "../x",
    ],
)
def test_a_placeholder_is_no_subject(store, text):
    assert usable_subject(text) is None
    with pytest.raises(LggsError, match="--subject"):
        store.add(text, make_exam())
    assert not store.path.exists()


@pytest.mark.parametrize(
    "text", ["P1", "0007", "anon42", "Anonymous 3", "Xavier", "ANON0001", "test7", "Testa"]
)
def test_a_real_id_is_a_subject(text):
    assert usable_subject(text) == text


@pytest.mark.parametrize("text", ["TEST", "phantom", "Test Patient", "Doe^John", "QA_Phantom", "999999"])
def test_what_operators_type_is_a_subject_only_if_the_user_names_it(store, text):
    assert usable_subject(text) is None
    store.add(text, make_exam())
    assert store.remove_subject(text) == 1


def test_the_store_is_private_and_holds_no_subject(store):
    store.add("SECRET-4711", make_exam())
    for path in [store.path, *store.path.rglob("*")]:
        assert path.stat().st_mode & 0o077 == 0
        assert "SECRET" not in str(path)
        assert path.is_dir() or b"SECRET" not in path.read_bytes()


def test_folder_names_depend_on_the_key(store, tmp_path):
    assert store.add("P1", make_exam()).owner != PriorStore(tmp_path / "other").add("P1", make_exam()).owner


def test_exams_without_a_key_are_an_error(store):
    store.add("P1", make_exam())
    (store.path / "key").unlink()
    for action in (lambda: store.exams("P2"), lambda: store.add("P2", make_exam()), store.all_exams):
        with pytest.raises(LggsError, match="no key"):
            action()
    assert not (store.path / "key").exists()


def test_stored_noise_needs_no_key(store):
    (store.path / "noise").mkdir(parents=True)
    (store.path / "noise" / "covariance.safetensors").touch()
    assert store.exams("P1") == []
    store.add("P1", make_exam())
    assert verify(store).n_sound == 1


def test_a_damaged_or_foreign_key_is_noticed(store, tmp_path):
    store.add("P1", make_exam())
    flip_byte(store.path / "key", 5)
    with pytest.raises(LggsError, match="key is damaged"):
        store.exams("P1")
    PriorStore(tmp_path / "other").add("P1", make_exam())
    shutil.copy(tmp_path / "other" / "key", store.path)
    assert "another store's key" in verify(store).problems[0]


def test_no_flipped_bit_or_truncation_goes_unnoticed(store):
    info = store.add("P1", make_exam(date="2026-01-05", grid=oblique_grid((1, 2, 3))))
    path = store.file_of(info)
    sound = path.read_bytes()
    for offset in range(len(sound)):
        for damaged in (sound[:offset], sound[:offset] + bytes([sound[offset] ^ 1]) + sound[offset + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(LggsError, match=info.id):
                store.load(info)


def test_a_corrupt_exam_is_reported_and_skipped(store):
    bad, good = (store.add("P1", make_exam(source)) for source in "ab")
    store.file_of(bad).write_bytes(b"rubbish")
    warnings = []
    assert [info.id for info in store.exams("P1", warnings.append)] == [good.id]
    assert warnings == verify(store).problems == [f"exam {bad.id} is corrupt: it is cut short or malformed"]
    store.remove(bad.id)
    assert not verify(store).problems


def test_a_replay_repairs_an_exam_and_keeps_its_place(store):
    first, _ = (store.add("P1", make_exam(source)) for source in "ab")
    flip_byte(store.file_of(first), -1)
    assert store.add("P1", make_exam("a")).stored_at == first.stored_at
    assert verify(store).n_sound == 2


def test_a_newer_format_is_refused_by_name_and_never_overwritten(store):
    info = store.add("P1", make_exam())
    newer = store.file_of(info).read_bytes().replace(b'"version":"1"', b'"version":"7"')
    store.file_of(info).write_bytes(newer)
    for action in (lambda: store.load(info), lambda: store.add("P1", make_exam())):
        with pytest.raises(LggsError, match="format version 7"):
            action()
    assert store.file_of(info).read_bytes() == newer


def test_an_exam_in_the_wrong_folder_is_no_prior(store):
    stray, own = store.add("P1", make_exam("a")), store.add("P2", make_exam("b"))
    shutil.copy(store.file_of(stray), store.file_of(own).parent)
    warnings = []
    assert [info.id for info in store.exams("P2", warnings.append)] == [own.id]
    assert "another subject" in warnings[0]


def test_one_scan_under_two_subjects(store):
    mistyped = store.add("P2", make_exam())
    assert not store.is_under_another_subject(mistyped)
    right = store.add("P1", make_exam())
    assert store.is_under_another_subject(right)
    assert "more than one subject" in verify(store).remarks[0]
    with pytest.raises(LggsError, match="--subject"):
        store.remove(right.id)
    store.remove(right.id, "P2")
    assert not store.is_under_another_subject(right)
    assert (len(store.exams("P1")), len(store.exams("P2"))) == (1, 0)


def test_removing_a_subject_leaves_no_trace(store):
    info = store.add("P1", make_exam("a"))
    store.add("P2", make_exam("b"))
    (store.file_of(info).parent / ".killed.part").write_bytes(b"pixels")
    corrupt, unwritten, shared = (store.add("P1", make_exam(source)) for source in "cdb")
    store.file_of(corrupt).write_bytes(b"")
    store.file_of(unwritten).unlink()
    (store.path / "owners" / unwritten.id / f".{info.owner}.killed.part").touch()
    assert store.remove_subject("P1") == 3
    traces = info.owner, info.id, corrupt.id, unwritten.id
    assert not [path for path in store.path.rglob("*") if any(trace in path.name for trace in traces)]
    (other,) = store.exams("P2")
    assert (store.path / "owners" / shared.id / other.owner).exists()


@pytest.mark.parametrize("image", [np.zeros(GRID.shape), np.full(GRID.shape, np.nan), np.ones((2, 2, 2))])
def test_a_useless_image_is_refused(store, image):
    with pytest.raises(LggsError):
        store.add("P1", Exam(image, make_exam().info))


def test_a_store_of_format_version_1_opens(tmp_path):
    """Never regenerate this fixture: it stands for the stores that users have."""
    store = PriorStore(shutil.copytree(Path(__file__).parent / "store_v1", tmp_path / "store"))
    imported, guided = map(store.load, store.exams("fixture-1"))
    ramp = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    np.testing.assert_array_equal(imported.image, ramp, strict=True)
    np.testing.assert_array_equal(guided.image, (ramp - 2j * ramp).astype(np.complex64), strict=True)
    np.testing.assert_array_equal(guided.grid.position_mm([1, 1, 2]), [10, -20, 30])
    np.testing.assert_array_equal(guided.grid.steps_mm, [[0, 0, -3], [0, 1.5, 0], [1, 0, 0]])
    assert (imported.info.kind, imported.info.date, imported.info.generation) == ("nifti", None, 0)
    assert (guided.info.date, guided.info.time) == (dt.date(2026, 1, 5), dt.time(10, 30))
    assert (guided.info.generation, guided.info.guided_by) == (1, imported.info.id)
    assert guided.info.contrast == Contrast(protocol="t1_se", family="spin echo", tr_ms=500, te_ms=12)
    store.add("fixture-1", make_exam())
    assert verify(store).n_sound == 3


def test_the_store_imports_nothing_heavy():
    heavy = "{'torch', 'pydicom', 'nibabel', 'matplotlib', 'scipy'}"
    code = f"import sys, prior_store.choice, lggs.commands.prior; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
