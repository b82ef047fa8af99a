import pytest

from gadgets.memo import Memo
from lggs_core.errors import LggsError


def test_results_are_kept_and_errors_are_not():
    outcomes = [LggsError("the store is away"), None, "asked again"]

    def load(name):
        if isinstance(outcome := outcomes.pop(0), LggsError):
            raise outcome
        return outcome

    memo = Memo()
    with pytest.raises(LggsError):
        memo.call(load, ("prior",), {}, keep=True)
    assert [memo.call(load, ("prior",), {}, keep=True) for _ in range(2)] == [None, None]
