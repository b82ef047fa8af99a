"""Putting one volume into the store. Trouble there is a warning, and costs no image."""

import numpy as np

from gadgets.context import Context
from gadgets.exam_info import describe_image, identity_of
from gadgets.items import Reconstruction
from gadgets.parts import whole_reconstructions
from lggs_core.errors import LggsError
from prior_store.identity import Identity
from prior_store.store import Exam, OtherPersonError, filed_twice

_ALIKE = 0.95
"""A correlation above that of a head with its mirror image."""


def archive(parts: list[Reconstruction], subject: str, context: Context) -> None:
    whole = whole_reconstructions(parts)[0]
    exam = Exam(whole.volume.data.numpy(force=True), describe_image(whole.frame, whole.provenance, context))
    # It may be a stranger's, whose birth date would then lock the real subject out.
    is_unmatched = not whole.provenance.prior and any(
        each.kind == "mismatch" for each in context.report.findings
    )
    try:
        known = {info.id for info in context.store.exams(subject, warn=lambda problem: None)}
        info = context.store.add(subject, exam, Identity() if is_unmatched else identity_of(context))
        if info.id in known and not _look_alike(context.store.load(info), exam):
            context.report.warn(
                "the store keeps an earlier, very different reconstruction of this scan; to replace it, "
                f"run `lggs prior remove {info.id}` and replay the scan",
                "not-stored",
            )
    except LggsError as error:
        is_stranger = isinstance(error, OtherPersonError)
        context.report.warn(f"not stored as a prior: {error}", "identity" if is_stranger else "store")
        return
    context.report.stored.append(info.id)
    if context.store.is_under_another_subject(info):
        context.report.warn(filed_twice(info.id), "identity")


def _look_alike(a: Exam, b: Exam) -> bool:
    """Exams are immutable, so one that a wrong setting mirrored would outlive the setting's repair."""
    return a.grid.matches(b.grid) and np.corrcoef(abs(a.image).ravel(), abs(b.image).ravel())[0, 1] > _ALIKE
