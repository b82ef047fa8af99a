import pipelines  # noqa: F401, I001  (first, since it sets how PyTorch's threads wait)
import shutil

import pytest
import torch
from hypothesis import settings

from lggs_core.simulation.head import Head, axial_grid
from pipelines.api import reconstruct
from tests.visits import MOVED, visit

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """No test may reach the user's own store, or depend on another's random numbers."""
    monkeypatch.setenv("LGGS_STORE", str(tmp_path / "default-store"))
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def first_visit(tmp_path_factory):
    """Fully sampled, on another matrix and other slices than the follow-up's."""
    return visit(tmp_path_factory.mktemp("first") / "first.h5", 1, grid=axial_grid(11, 2.5, 1.1))


@pytest.fixture(scope="session")
def follow_up(tmp_path_factory):
    path = tmp_path_factory.mktemp("second") / "second.h5"
    return visit(path, 7, Head(lesion_mm=6, **MOVED), acceleration=8, acs_lines=16)


@pytest.fixture(scope="session")
def _filled_store(first_visit):
    reconstruct(first_visit.path, store=first_visit.path.parent / "store")
    return first_visit.path.parent / "store"


@pytest.fixture
def store_with_prior(_filled_store, tmp_path):
    """A store of the test's own that holds the first visit."""
    return shutil.copytree(_filled_store, tmp_path / "store-with-prior")
