"""The day of an imported image, from the fields that may state it."""

import datetime as dt

from lggs_core.errors import LggsError
from prior_store.dates import read_date


def stated_date(texts: list[str | None], given: dt.date | None = None) -> dt.date | None:
    """The first that is understood. If there are only unclear ones, the user must have `given` one."""
    problem = None
    for text in texts:
        try:
            if date := read_date(text):
                return date
        except LggsError as error:
            problem = problem or error
    if problem and not given:
        raise LggsError(f"its date {problem}, after --date")
    return given if problem else None
