"""A column of dates as spreadsheets write them. Nothing is guessed: the order of visits depends on it."""

import datetime as dt
import re
from contextlib import suppress

from lggs_core.errors import LggsError
from prior_store.exam import usable_date

_TIME = re.compile(r"[T\s,]+\d{1,2}:\d\d.*", re.IGNORECASE)
_ISO = "write it as 2026-01-31"

_PLAIN = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y")
_WITH_MONTH_NAME = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d %b %y")
_ORDERS = (("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"), ("%y %m %d",))


def read_dates(cells: dict[int, str]) -> dict[int, dt.date]:
    """By line. 01/02/2026 is read only if the column shows, as by a 13/02/2026, where the day stands."""
    cells = {line: _TIME.sub("", text) for line, text in cells.items()}
    dates = {line: date for line, text in cells.items() if (date := _evident(text))}
    dates |= _by_common_order({line: text for line, text in cells.items() if line not in dates})
    for line, date in dates.items():
        if not usable_date(date) or date.year > 2099:
            raise LggsError(f"line {line}: {date} cannot be the date of a scan; correct it or leave it empty")
    return dates


def _evident(text: str) -> dt.date | None:
    if re.fullmatch(r"\d{8}", text):
        return _parsed(text, ("%Y%m%d",))
    return _parsed(text, _PLAIN) or _parsed(_spaced(text), _WITH_MONTH_NAME)


def _by_common_order(cells: dict[int, str]) -> dict[int, dt.date]:
    orders = list(_ORDERS)
    for line, text in cells.items():
        if re.fullmatch(r"\d{5}([.,]\d+)?", text):
            raise LggsError(f"line {line}: {text} counts days, which spreadsheets start differently; {_ISO}")
        if not any(_parsed(_spaced(text), order) for order in _ORDERS):
            raise LggsError(f"line {line}: {text[:40]!r} is not a date; {_ISO}")
        if not (orders := [order for order in orders if _parsed(_spaced(text), order)]):
            raise LggsError(f"line {line}: {text!r} has day and month unlike the lines above it; {_ISO}")
    dates = {}
    for line, text in cells.items():
        dates[line], *others = sorted({date for order in orders if (date := _parsed(_spaced(text), order))})
        if others:
            raise LggsError(f"line {line}: {text!r} could be {dates[line]} or {others[0]}; {_ISO}")
    return dates


def _spaced(text: str) -> str:
    return re.sub(r"[-/.,\s]+", " ", text)


def _parsed(text: str, formats: tuple[str, ...]) -> dt.date | None:
    for each in formats:
        with suppress(ValueError):
            return dt.datetime.strptime(text, each).date()
    return None
