"""Results of slow work that was begun early, kept in case the very same is asked for later."""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

N_KEPT = 3
"""Calls of each function; enough for the priors that are usually tried."""


class Cache:
    """It compares arguments by their whole content, so a wrong guess costs time but never changes a pixel."""

    def __init__(self) -> None:
        self._calls: dict[object, deque[tuple[object, Any]]] = defaultdict(lambda: deque(maxlen=N_KEPT))

    def call(self, function: Callable[..., T], arguments: tuple, reporting: dict, *, keep: bool) -> T:
        """The result of an earlier call with the same `arguments`, or of a new one.

        An error is never kept, since its cause may have passed.
        """
        calls = self._calls[function]
        for earlier, result in calls:
            if _same(earlier, arguments):
                return result
        result = function(*arguments, **reporting)
        if keep:
            calls.append((arguments, result))
        return result


def _same(a: Any, b: Any) -> bool:
    from torch import Tensor

    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, Tensor):
        return a.dtype == b.dtype and a.equal(b)
    if isinstance(a, np.ndarray):
        return a.dtype == b.dtype and np.array_equal(a, b)
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if is_dataclass(a):
        return all(_same(getattr(a, each.name), getattr(b, each.name)) for each in fields(a))
    return bool(a == b)
