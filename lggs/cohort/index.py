"""A cohort at a glance, with the scans that need attention first."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from gadgets.scan.findings import findings_of, is_suspect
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
    ranks: tuple[int, ...] = ()
    """Below zero for each finding, so that the worse sort first."""


STATES = ("suspect", "failed", "flagged", "fine")


def write_index(path: Path, rows: Iterable[Row]) -> None:
    """Suspect scans, failed ones, flagged ones by their findings, then the rest in the order given."""
    lines = [_line(row, path) for row in rows]
    lines.sort(key=lambda line: (STATES.index(line.state), [*line.ranks, 0]))
    write_html(path, "index.html", lines=lines)


def _line(row: Row, index: Path) -> _Line:
    link = _link(row.page, index) if row.page else None
    if row.error or row.report is None:
        return _Line(row.name, link, "failed", [row.error or "it left no report"], None)
    findings = findings_of(row.report)
    state = "suspect" if is_suspect(findings) else "flagged" if findings else "fine"
    reasons, ranks = [each.sentence for each in findings], tuple(-1 - each.rank for each in findings)
    return _Line(row.name, link, state, reasons, row.report, ranks)


def _link(page: Path, index: Path) -> str:
    """Relative, so that the folder can move; quoted, so that no name reads as a scheme, query or fragment."""
    return quote(os.fsencode(os.path.relpath(page.resolve(), index.resolve().parent)))
