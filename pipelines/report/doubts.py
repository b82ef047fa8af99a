"""Why a scan needs a closer look, judged from its report alone."""

import re
from collections.abc import Iterator
from typing import Any

from prior_store.choice import LONG_CHAIN

WEAK_MATCH = 0.75
"""Halfway from the anatomy check's threshold to what one head usually scores; see docs/registration.md."""

LOW_COVERAGE = 0.9
LARGEST_TESTED_TURN_DEG = 15

# Only later exams are stored when a first visit is replayed, which is no cause for doubt.
_NO_USABLE_EXAM = re.compile(r"no stored exam of this subject is usable: (?!\d+ \w+ later than this scan$)")


def doubts(report: dict[str, Any]) -> list[str]:
    """The reasons in a `Report.as_dict()`, warnings first; none for a scan that went as planned."""
    found = [*report["warnings"], *(doubt for volume in report["volumes"] for doubt in _of_volume(volume))]
    return list(dict.fromkeys(found))


def _of_volume(volume: dict[str, Any]) -> Iterator[str]:
    if (prior := volume["prior"]) is None:
        if _NO_USABLE_EXAM.match(volume["unguided_because"] or ""):
            yield volume["unguided_because"]
        return
    if prior["match_score"] < WEAK_MATCH:
        yield f"the prior only just passed the anatomy check (match {prior['match_score']:.2f})"
    if prior["coverage"] < LOW_COVERAGE:
        yield f"the prior covers only {prior['coverage']:.0%} of the head; the rest is unguided"
    if prior["rotation_deg"] > LARGEST_TESTED_TURN_DEG:
        yield (
            f"the head is turned {prior['rotation_deg']:.0f}° from the prior; "
            f"registration was tested up to {LARGEST_TESTED_TURN_DEG}°"
        )
    if prior["generation"] >= LONG_CHAIN:
        yield (
            f"the prior ends a chain of {prior['generation']} guided exams, "
            "and may repeat what they invented or missed"
        )
