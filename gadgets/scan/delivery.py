"""Work that must wait until a scan's images have reached their reader."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Delivery:
    def __init__(self) -> None:
        self._waiting: list[Callable[[], None]] | None = None

    def afterwards(self, action: Callable[[], None]) -> None:
        """Do `action` once the delivery has succeeded; at once if none is under way."""
        if self._waiting is None:
            action()
        else:
            self._waiting.append(action)

    @contextmanager
    def under_way(self) -> Iterator[None]:
        """It has succeeded when the outermost such block ends without an error."""
        waiting: list[Callable[[], None]] = []
        outer, self._waiting = self._waiting, waiting
        try:
            yield
        finally:
            self._waiting = outer
        for action in waiting:
            self.afterwards(action)
