import pytest

from lggs_core.cache import Cache
from lggs_core.errors import LggsError


def test_results_are_kept_and_errors_are_not():
    outcomes = [LggsError("the store is away"), None, "asked again"]

    def load(name):
        if isinstance(outcome := outcomes.pop(0), LggsError):
            raise outcome
        return outcome

    cache = Cache()
    with pytest.raises(LggsError):
        cache.call(load, ("prior",), {}, keep=True)
    assert [cache.call(load, ("prior",), {}, keep=True) for _ in range(2)] == [None, None]
