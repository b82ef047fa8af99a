import datetime as dt

import pytest

from lggs_core.errors import LggsError
from prior_store.dates import read_date, read_time


@pytest.mark.parametrize(
    "text",
    [
        *("2026-01-05", "20260105", "2026/01/05", "2026.1.5", "05.01.2026", "5 Jan 2026", "05JAN2026"),
        *("2026-01-05Z", "2026-01-05-05:00", "2026-01-05T23:30:00+01:00", "20260105233000.5"),
    ],
)
def test_spellings_of_a_day(text):
    assert read_date(text) == dt.date(2026, 1, 5)


@pytest.mark.parametrize("text", ["13/01/2026", "01/13/2026"])
def test_a_day_that_can_be_no_month(text):
    assert read_date(text) == dt.date(2026, 1, 13)


@pytest.mark.parametrize("text", ["01/05/2026", "05.01.26", "2026-02-30", "46027", "2026"])
def test_a_date_that_is_not_clear_is_refused(text):
    with pytest.raises(LggsError, match="write it as"):
        read_date(text)


@pytest.mark.parametrize(
    "text",
    [None, "--", "xxxx-xx-xx", "2026-XX-XX", "00000000", "1900-01-01", "01/02/1900", "9999-12-31", "REMOVED"],
)
def test_a_placeholder_is_an_unknown_date(text):
    assert read_date(text) is None


@pytest.mark.parametrize(
    "text", ["16:04:08", "160408", "160408.000", "16.04.08", "4:04:08 PM", "16:04:08-05:00"]
)
def test_spellings_of_a_time(text):
    assert read_time(text) == dt.time(16, 4, 8)


def test_other_times():
    assert read_time("9:05") == read_time("090500") == read_time("09:05:") == dt.time(9, 5)
    assert read_time("12:30 am") == dt.time(0, 30)
    assert read_time("10:00:00.25") == dt.time(10, 0, 0, 250_000)
    assert read_time("::") is read_time("xx:xx:xx") is read_time(None) is None
    with pytest.raises(LggsError, match="not a time"):
        read_time("25:00:00")
