import pytest

from prior_store.store import PriorStore


@pytest.fixture
def store(tmp_path):
    return PriorStore(tmp_path / "store")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"
