import datetime as dt

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lggs_core.errors import LggsError
from pipelines.inputs.manifest import Entry, read_manifest
from prior_store.dates import read_dates

CLEAN = "path,subject,date\nraw/é a.h5,007,2026-01-05\nb.h5,,\n"


def read(folder, content, warn=pytest.fail):
    (folder / "m.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_manifest(folder / "m.csv", warn)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("2026-01-05", "05.01.2026"),
        'Our study,,\n\n Scan Date ,Notes,"Subject ID",FILE\n'
        '5-Jan-26,"a,\nb",="007",raw\\é a.h5\n,,,\nNA,,NA,b.h5',
    ],
)
def test_a_manifest_as_spreadsheets_save_it(tmp_path, content):
    expected = [Entry(tmp_path / "raw/é a.h5", "007", dt.date(2026, 1, 5)), Entry(tmp_path / "b.h5")]
    assert read(tmp_path, content) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a.h5,P1,2026-01-05", "no line names the columns"),
        ("path,subject\n", "lists no scans"),
        ("path,subject,patient\na.h5,1,2", "several columns could be the subject"),
        ("path,subject\n\n,P1", "line 3 has no path"),
        ("path,subject\na,b.h5,P1", "line 2 has more cells"),
        ('path,subject\na.h5,"P1\nb.h5,P2', "quotation mark"),
        ("path,subject\na.h5,1.23E+11", "line 2: a spreadsheet has damaged"),
        ("path,subject\na.h5,anonymous", "line 2: the subject is a placeholder"),
        ("path,date\na.h5,01/02/2026", "line 2: .* could be 2026-01-02 or 2026-02-01"),
        ("path,date\na.h5,13/02/2026\nb.h5,02/13/2026", "line 3: .* unlike the lines above"),
        ("path,date\na.h5,13/01/26", "could be 2013-01-26 or 2026-01-13"),
        ("path,date\na.h5,46027", "counts days"),
        ("path,date\na.h5,Jan-26", "not a date"),
        ("path,date\na.h5,1900-01-01", "cannot be the date of a scan"),
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (b"PK\3\4\0\0 a workbook", "CSV UTF-8"),
    ],
)
def test_a_doubtful_manifest_is_refused_by_line(tmp_path, content, message):
    with pytest.raises(LggsError, match=f"m.csv: .*{message}"):
        read(tmp_path, content)


def test_a_misspelt_column_is_not_passed_over_in_silence(tmp_path):
    warnings = []
    read(tmp_path, "path,subjekt,date\na.h5,P1,", warnings.append)
    assert "no column is named subject; these are ignored: subjekt" in warnings[0]


DAYS = st.lists(st.dates(dt.date(1990, 1, 1), dt.date(2060, 1, 1)), min_size=1, max_size=4)
EVIDENT = ["%Y-%m-%d 00:00:00", "%Y-%m-%dT09:30Z", "%Y%m%d", "%Y/%m/%d", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y"]


@pytest.mark.parametrize(
    "form", [*EVIDENT, "%d/%m/%Y", "%m/%d/%Y 1:05 PM", "%m/%d/%y", "%d.%m.%y", "%y-%m-%d"]
)
@given(days=DAYS)
def test_a_date_is_read_rightly_or_refused(form, days):
    try:
        dates = read_dates({line: day.strftime(form) for line, day in enumerate(days)})
    except LggsError:
        assert form not in EVIDENT
    else:
        assert dates == dict(enumerate(days))


@pytest.mark.parametrize(("other", "month"), [("13/02/2026", 2), ("2/13/2026", 1)])
def test_one_date_shows_where_the_day_stands_in_all(other, month):
    assert read_dates({1: "01/02/2026", 2: other})[1].month == month
