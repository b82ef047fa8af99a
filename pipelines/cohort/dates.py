"""A column of dates as spreadsheets write them."""

import datetime as dt
import re

from lggs_core.errors import LggsError
from prior_store.dates import ORDERS, USE_ISO, readings, usable_date


def read_dates(cells: dict[int, str]) -> dict[int, dt.date]:
    """By line. 01/02/2026 is read only if the column shows, as by a 13/02/2026, where the day stands."""
    orders = ORDERS
    for line, text in cells.items():
        if re.fullmatch(r"\d{5}([.,]\d+)?", text):
            raise LggsError(
                f"line {line}: {text} counts days, which spreadsheets start differently; {USE_ISO}"
            )
        if not readings(text):
            raise LggsError(f"line {line}: {text[:40]!r} is not a date; {USE_ISO}")
        if not (orders := tuple(order for order in orders if readings(text, (order,)))):
            raise LggsError(f"line {line}: {text!r} has day and month unlike the lines above it; {USE_ISO}")
    dates = {}
    for line, text in cells.items():
        date, *others = readings(text, orders)
        if others:
            raise LggsError(f"line {line}: {text!r} could be {date} or {others[0]}; {USE_ISO}")
        if not usable_date(date) or date.year > 2099:
            raise LggsError(f"line {line}: {date} cannot be the date of a scan; correct it or leave it empty")
        dates[line] = date
    return dates
