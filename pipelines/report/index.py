"""A cohort at a glance, with the scans that need attention first."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from pipelines.report.doubts import doubts
from pipelines.report.rendering import write_html


class Row(NamedTuple):
    name: str
    report: dict[str, Any] | None
    """`Report.as_dict()`; None if the scan failed."""

    error: str | None
    page: Path | None


class _Line(NamedTuple):
    name: str
    link: str | None
    state: str
    reasons: list[str]
    report: dict[str, Any] | None


STATES = ("failed", "doubtful", "fine")


def write_index(path: Path, rows: Iterable[Row]) -> None:
    """Failed scans, then doubtful ones by their number of reasons, then the rest in the order given."""
    lines = [_line(row, path) for row in rows]
    lines.sort(key=lambda line: (STATES.index(line.state), -len(line.reasons)))
    write_html(path, "index.html", lines=lines)


def _line(row: Row, index: Path) -> _Line:
    link = _link(row.page, index) if row.page else None
    if row.error or row.report is None:
        return _Line(row.name, link, "failed", [row.error or "it left no report"], None)
    reasons = doubts(row.report)
    return _Line(row.name, link, "doubtful" if reasons else "fine", reasons, row.report)


def _link(page: Path, index: Path) -> str:
    """Relative, so that the folder can move; quoted, so that no name reads as a scheme, query or fragment."""
    return quote(os.fsencode(os.path.relpath(page.resolve(), index.resolve().parent)))
