import numpy as np
import pytest

from prior_store.identity import Identity
from prior_store.store import OtherPersonError, PriorStore
from prior_store.verify import verify
from tests.prior_store.exams import make_exam

HER = Identity.read("1950-02-03", "F")


@pytest.fixture
def store(tmp_path):
    store = PriorStore(tmp_path / "store")
    store.add("P1", make_exam("first"), HER)
    return store


@pytest.mark.parametrize(
    ("born", "sex"),
    [
        ("19500203", "female"),
        ("03.02.1950", "f"),
        ("02/03/1950", "O"),
        ("03.02.50", None),
        ("1950-01-01", "F"),
        ("1900-01-01", "x"),
        ("xxxx-xx-xx", ""),
    ],
)
def test_another_spelling_or_a_placeholder_is_no_other_person(store, born, sex):
    store.add("P1", make_exam("second"), Identity.read(born, sex))
    store.add("P1", make_exam("third"), HER)
    assert len(store.exams("P1")) == 3


@pytest.mark.parametrize(
    ("born", "sex", "differing"),
    [("1950-03-02", "F", "birth date"), ("1981-01-01", None, "birth date"), (None, "M", "sex")],
)
def test_another_person_is_refused(store, born, sex, differing):
    store.add("P1", make_exam("without either"))
    with pytest.raises(OtherPersonError, match=f"the {differing} differs"):
        store.add("P1", make_exam("second"), Identity.read(born, sex))
    assert len(store.exams("P1")) == 2


def test_the_hashes_link_no_two_subjects(store):
    store.add("P2", make_exam("second"), HER)
    first, second = (set(vars(info.identity).values()) for info in store.all_exams())
    assert len(first | second | set(vars(HER).values())) == 9


def test_a_mistyped_birth_date_can_be_forgotten(store):
    (before,) = store.exams("P1")
    assert store.forget_identity("P1") == 1
    store.add("P1", make_exam("second"), Identity.read("1951-02-03", "F"))
    after, _ = store.exams("P1")
    assert (after.id, after.stored_at, verify(store).n_sound) == (before.id, before.stored_at, 2)
    np.testing.assert_array_equal(store.load(after).image, make_exam("first").image)
    with pytest.raises(OtherPersonError):
        store.check_identity("P1", HER)
