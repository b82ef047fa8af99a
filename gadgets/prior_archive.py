"""Keeping a scan's images as priors for the subject's next visit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from gadgets.context import Context
from gadgets.exam_info import describe_image
from gadgets.items import Counters, Reconstruction
from gadgets.parts import whole_reconstructions
from lggs_core.errors import LggsError
from prior_store.store import Exam, filed_twice
from prior_store.subjects import usable_subject

_ALIKE = 0.95
"""A correlation above that of a head with its mirror image."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PriorArchive:
    """Store each volume's first repetition as a prior, once the scan has ended without an error."""

    takes: ClassVar[tuple[type, ...]] = (Reconstruction,)
    gives: ClassVar[tuple[type, ...]] = (Reconstruction,)

    even_if_cut_short: bool = False
    """Store a scan that lacks lines which its header promises. By default it counts as aborted."""

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        subject = usable_subject(context.subject)
        firsts: dict[Counters, list[Reconstruction]] = {}
        for item in items:
            if isinstance(item, Reconstruction) and not item.provenance.retrospective:
                if subject is None:
                    context.report.warn("not stored as a prior: no subject is known; name one with --subject")
                else:
                    _keep_if_first(item, firsts)
            yield item
        if firsts and context.report.is_cut_short and not self.even_if_cut_short:
            context.report.warn(
                "not stored as a prior, as lines are missing; see PriorArchive.even_if_cut_short"
            )
        elif subject is not None:
            for parts in firsts.values():
                first = whole_reconstructions(parts)[0]
                info = describe_image(first.frame, first.provenance, context)
                _store(subject, Exam(first.volume.data.numpy(force=True), info), context)


def _keep_if_first(part: Reconstruction, firsts: dict[Counters, list[Reconstruction]]) -> None:
    counters = part.frame.counters
    parts = firsts.setdefault(replace(counters, repetition=0), [])
    if not parts or counters < parts[0].frame.counters:
        parts[:] = [part]
    elif counters == parts[0].frame.counters:
        parts.append(part)


def _store(subject: str, exam: Exam, context: Context) -> None:
    try:
        known = {info.id for info in context.store.exams(subject, warn=lambda problem: None)}
        info = context.store.add(subject, exam)
        if info.id in known and not _look_alike(context.store.load(info), exam):
            context.report.warn(
                "the store keeps an earlier, very different reconstruction of this scan; to replace it, "
                f"run `lggs prior remove {info.id}` and replay the scan"
            )
    except LggsError as error:
        context.report.warn(f"not stored as a prior: {error}")
        return
    context.report.stored.append(info.id)
    if context.store.is_under_another_subject(info):
        context.report.warn(filed_twice(info.id))


def _look_alike(a: Exam, b: Exam) -> bool:
    """Exams are immutable, so one that a wrong setting mirrored would outlive the setting's repair."""
    return a.grid.matches(b.grid) and np.corrcoef(abs(a.image).ravel(), abs(b.image).ravel())[0, 1] > _ALIKE
