"""Dates and times as scanners, converters and people write them.

Nothing is guessed, since the order of visits depends on them.
"""

import datetime as dt
import re
from contextlib import suppress

from lggs_core.errors import LggsError

USE_ISO = "write it as 2026-01-31"

Order = tuple[str, ...]
ORDERS: tuple[Order, ...] = (("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"), ("%y %m %d",))
"""Where the day may stand in a date that does not show it."""

_PLAIN = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d %b %y", "%d%b%Y")
_TIME_OR_ZONE = re.compile(r"([T\s,]+\d{1,2}:\d\d.*|Z|[+-]\d\d:\d\d)$", re.IGNORECASE)
_DICOM = re.compile(r"(\d{4})(\d\d)(\d\d)([T ]?\d{4}(\d\d(\.\d+)?)?([+-]\d{4})?)?")
_PLACEHOLDER = re.compile(r"[^1-9]*|[9\W]+|.*(xx|\?\?|\*\*).*|\d{4}\W?00\W?00", re.IGNORECASE)
_CLOCK = re.compile(
    r"(\d\d?)(?:([:.-]?)(\d\d)(?:\2(\d\d)?(?:[.,](\d+))?)?)? ?(?:([ap])\.?m\.?)? ?(?:z|[+-]\d\d:?\d\d)?"
)


def read_date(text: str | None) -> dt.date | None:
    """The day of a scan; None for an anonymiser's placeholder. One that is not clear raises `LggsError`."""
    if text is None or _PLACEHOLDER.fullmatch(text):
        return None
    if not (dates := possible_dates(text)):
        raise LggsError(f"{text[:40]!r} is not a date; {USE_ISO}")
    first, *others = dates
    if others and any(map(usable_date, dates)):
        raise LggsError(f"{text[:40]!r} could be {first} or {others[0]}; {USE_ISO}")
    return usable_date(first)


def stated_date(texts: list[str | None], given: dt.date | None = None) -> dt.date | None:
    """The first of an image's dates that is clear. If all are unclear, the user must have `given` one."""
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


def read_dates(cells: dict[int, str]) -> dict[int, dt.date]:
    """A spreadsheet's column, by line. 01/02/2026 needs a 13/02/2026 to show where the day stands."""
    orders = ORDERS
    for line, text in cells.items():
        if re.fullmatch(r"\d{5}([.,]\d+)?", text):
            raise LggsError(
                f"line {line}: {text} counts days, which spreadsheets start differently; {USE_ISO}"
            )
        if not possible_dates(text):
            raise LggsError(f"line {line}: {text[:40]!r} is not a date; {USE_ISO}")
        if not (orders := tuple(order for order in orders if possible_dates(text, (order,)))):
            raise LggsError(f"line {line}: {text!r} has day and month unlike the lines above it; {USE_ISO}")
    dates = {}
    for line, text in cells.items():
        date, *others = possible_dates(text, orders)
        if others:
            raise LggsError(f"line {line}: {text!r} could be {date} or {others[0]}; {USE_ISO}")
        if not usable_date(date) or date.year > 2099:
            raise LggsError(f"line {line}: {date} cannot be the date of a scan; correct it or leave it empty")
        dates[line] = date
    return dates


def usable_date(date: dt.date | None) -> dt.date | None:
    """Anonymisers write dates such as 1900-01-01 or 9999-12-31, which would make all visits one."""
    return date if date and 1980 <= date.year < 3000 else None


def possible_dates(text: str, orders: tuple[Order, ...] = ORDERS) -> list[dt.date]:
    """Every day that `text` can mean, in order. A time after it is ignored."""
    text = _TIME_OR_ZONE.sub("", text.strip())
    if compact := _DICOM.fullmatch(text):
        text = " ".join(compact.groups()[:3])
    spaced = re.sub(r"[-/.,_\s]+", " ", text).strip()
    if evident := _parsed(text, ("%d.%m.%Y",)) or _parsed(spaced, _PLAIN):
        return [evident]
    return sorted({date for order in orders if (date := _parsed(spaced, order))})


def read_time(text: str | None) -> dt.time | None:
    """The wall clock, from 16:54:18, 165418.25 or 4:54 PM. Placeholders and errors are as for dates."""
    text = (text or "").strip().lower()
    if clock := _CLOCK.fullmatch(text):
        hour, _, minute, second, fraction, half = clock.groups("")
        hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
        with suppress(ValueError):
            return dt.time(hours, int(minute or 0), int(second or 0), int(fraction.ljust(6, "0")[:6]))
    if _PLACEHOLDER.fullmatch(text):
        return None
    raise LggsError(f"{text[:40]!r} is not a time")


def _parsed(text: str, formats: tuple[str, ...]) -> dt.date | None:
    for each in formats:
        with suppress(ValueError):
            return dt.datetime.strptime(text, each).date()
    return None
