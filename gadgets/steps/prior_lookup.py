"""Asking the store for a volume's priors."""

from contextlib import suppress

from gadgets.context import Context
from gadgets.exam_info import describe_volume, identity_of
from gadgets.items import Measurement
from lggs_core.errors import LggsError
from prior_store.choice import Choice, choose
from prior_store.store import OtherPersonError
from prior_store.subjects import named_subject


def choose_priors(measurement: Measurement, context: Context, pinned: str | None = None) -> Choice:
    """The exams that may guide a volume, or why there are none. Trouble is also a warning in the report."""
    subject = named_subject(context.subject)
    if subject is None:
        return Choice(none_because="no subject is known; name one with --subject")
    if is_another_person(subject, context):
        return Choice(none_because="the birth date or sex is not that of this subject's exams")
    unreadable: list[str] = []
    try:
        exams = context.store.exams(subject, warn=unreadable.append)
    except LggsError as error:
        context.report.warn(str(error), "store")
        return Choice(none_because=str(error))
    for problem in unreadable:
        context.report.warn(f"skipped a prior: {problem}", "prior")
    if unreadable and not exams:
        return Choice(none_because=unreadable[0])
    choice = choose(describe_volume(measurement.frame, context), exams, pinned)
    if choice.is_unexpected:
        context.report.warn(choice.none_because, "prior", "warning" if pinned else "note")
    return choice


def is_another_person(subject: str, context: Context) -> bool:
    """Whether the header contradicts the subject's exams, which is a warning in the report too."""
    with suppress(LggsError):  # whoever needs the store says what is wrong with it
        try:
            context.store.check_identity(subject, identity_of(context))
        except OtherPersonError as error:
            context.report.warn(f"neither guided nor stored: {error}", "identity")
            return True
    return False
