"""Asking the store for a volume's priors."""

from gadgets.context import Context
from gadgets.exam_info import describe_volume
from gadgets.items import Measurement
from lggs_core.errors import LggsError
from prior_store.choice import Choice, choose
from prior_store.subjects import usable_subject


def choose_priors(measurement: Measurement, context: Context, pinned: str | None = None) -> Choice:
    """The exams that may guide a volume, or why there are none. Trouble is also a warning in the report."""
    subject = usable_subject(context.subject)
    if subject is None:
        return Choice(none_because="no subject is known; name one with --subject")
    unreadable: list[str] = []
    try:
        exams = context.store.exams(subject, warn=unreadable.append)
    except LggsError as error:
        context.report.warn(str(error))
        return Choice(none_because=str(error))
    for problem in unreadable:
        context.report.warn(f"skipped a prior: {problem}")
    if unreadable and not exams:
        return Choice(none_because=unreadable[0])
    choice = choose(describe_volume(measurement.frame, context), exams, pinned)
    if pinned and not choice.candidates:
        context.report.warn(choice.none_because)
    return choice
