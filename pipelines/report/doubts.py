"""Why a scan needs a closer look, judged from its report alone."""

from typing import Any

from gadgets.findings import Finding, worst_first


def findings_of(report: dict[str, Any]) -> list[Finding]:
    """Those of a `Report.as_dict()`, worst first; none for a scan that went as planned."""
    return worst_first(Finding(**each) for each in report["findings"])


def doubts(report: dict[str, Any]) -> list[str]:
    return [finding.sentence for finding in findings_of(report)]
