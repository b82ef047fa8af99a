"""CSV files in which text stays text."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from prior_store.files import staged


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """With a BOM, without which Excel takes it for the local code page."""
    with (
        staged(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8-sig", errors="replace") as file,
    ):
        writer = csv.DictWriter(file, list(rows[0]), quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)


def _cell(value: object) -> object:
    """A spreadsheet would run a formula at the start, or where another locale's delimiter cuts the cell."""
    if isinstance(value, str):
        return re.sub(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@])""", r"\1'", value)
    return float(f"{value:.5g}") if isinstance(value, float) else value
