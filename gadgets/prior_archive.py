"""Keeping a scan's images as priors for the subject's next visit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from gadgets.exam_info import describe_image, identity_of
from gadgets.items import Counters, Reconstruction
from gadgets.prior_lookup import is_another_person
from gadgets.scan.context import Context
from gadgets.scan.findings import Finding, is_suspect
from lggs_core.errors import LggsError
from prior_store.identity import Identity
from prior_store.store import Exam, OtherPersonError, filed_twice
from prior_store.subjects import named_subject

_ALIKE = 0.95
"""A correlation above that of a head with its mirror image."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PriorArchive:
    """Store each volume's first repetition as a prior, once it is delivered and unless it is suspect."""

    takes: ClassVar[tuple[type, ...]] = (Reconstruction,)
    gives: ClassVar[tuple[type, ...]] = (Reconstruction,)

    even_if_cut_short: bool = False
    """Store a scan that lacks lines which its header promises. By default it counts as aborted."""

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        subject = named_subject(context.subject)
        is_stranger = subject and is_another_person(subject, context)  # now, so that the images say so
        firsts: dict[Counters, list[Reconstruction]] = {}
        for item in items:
            if isinstance(item, Reconstruction) and not item.provenance.retrospective:
                if subject is None:
                    context.report.warn(
                        "not stored as a prior: no subject is known; name one with --subject", "not-stored"
                    )
                elif not is_stranger:
                    _keep_if_first(item, firsts)
            yield item
        if subject and firsts:
            context.delivery.afterwards(lambda: self._store([*firsts.values()], subject, context))

    def _store(self, volumes: list[list[Reconstruction]], subject: str, context: Context) -> None:
        if objection := self._objection(volumes, context.report.findings):
            context.report.warn(f"not stored as a prior, as {objection}", "not-stored")
            return
        for parts in volumes:
            _archive(parts, subject, context)

    def _objection(self, volumes: list[list[Reconstruction]], findings: list[Finding]) -> str | None:
        if not all(part.is_checked for parts in volumes for part in parts):
            return "ImageCheck has not judged the image; it must come first, and needs the solver's fit"
        if is_suspect(finding for finding in findings if finding.kind != "cut-short"):
            return "the image may be wrong"
        if any(finding.kind == "cut-short" for finding in findings) and not self.even_if_cut_short:
            return "lines are missing; see PriorArchive.even_if_cut_short"
        return None


def _keep_if_first(part: Reconstruction, firsts: dict[Counters, list[Reconstruction]]) -> None:
    counters = part.geometry.counters
    parts = firsts.setdefault(replace(counters, repetition=0), [])
    if not parts or counters < parts[0].geometry.counters:
        parts[:] = [part]
    elif counters == parts[0].geometry.counters:
        parts.append(part)


def _archive(parts: list[Reconstruction], subject: str, context: Context) -> None:
    """Trouble in the store is a warning, and costs no image."""
    from gadgets.parts import whole_reconstructions

    whole = whole_reconstructions(parts)[0]
    description = describe_image(whole.geometry, whole.provenance, context)
    exam = Exam(whole.volume.data.numpy(force=True), description)
    # A scan that matched no prior is stored, to guide the next visit of a head that surgery has changed.
    # But it may be a stranger's, whose birth date would then lock the real subject out.
    has_mismatch = any(each.kind == "mismatch" for each in context.report.findings)
    is_unmatched = has_mismatch and not whole.provenance.prior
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
