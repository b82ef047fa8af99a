import pipelines  # noqa: F401, I001  (first, since it sets how PyTorch's threads wait)
import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """No test may reach the user's own store, or depend on another's random numbers."""
    monkeypatch.setenv("LGGS_STORE", str(tmp_path / "default-store"))
    torch.manual_seed(0)
