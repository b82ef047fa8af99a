"""Keeping a scan's images as priors for the subject's next visit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from gadgets.context import Context
from gadgets.exam_info import describe_image
from gadgets.items import Counters, Reconstruction
from lggs_core.errors import LggsError
from lggs_core.regrid import join_slabs
from lggs_core.volume import Volume
from prior_store.store import Exam, filed_twice
from prior_store.subjects import usable_subject

_ALIKE = 0.95
"""A correlation above that of a head with its mirror image."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PriorArchive:
    """Store each volume's first repetition as a prior, once the scan has ended without an error."""

    takes: ClassVar[tuple[type, ...]] = (Reconstruction,)
    gives: ClassVar[tuple[type, ...]] = (Reconstruction,)

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        subject = usable_subject(context.subject)
        firsts: dict[Counters, Reconstruction] = {}
        for item in items:
            if isinstance(item, Reconstruction) and not item.provenance.retrospective:
                if subject is None:
                    context.report.warn("not stored as a prior: no subject is known; name one with --subject")
                else:
                    volume = replace(item.frame.counters, repetition=0)
                    firsts[volume] = min(firsts.get(volume, item), item, key=lambda each: each.frame.counters)
            yield item
        if subject is not None:
            for exam in _exams(firsts, context):
                _store(subject, exam, context)


def _exams(firsts: dict[Counters, Reconstruction], context: Context) -> Iterator[Exam]:
    """One per stack, but the slabs of a 3D scan together where they tile."""
    groups: dict[Counters, list[Reconstruction]] = defaultdict(list)
    for counters in sorted(firsts):
        groups[replace(counters, stack=0)].append(firsts[counters])
    for stacks in groups.values():
        are_slabs = len(stacks) > 1 and all(stack.frame.is_3d for stack in stacks)
        if are_slabs and (joined := join_slabs([slab.volume for slab in stacks])):
            yield _exam(joined, stacks, context)
        else:
            yield from (_exam(stack.volume, [stack], context) for stack in stacks)


def _exam(volume: Volume, parts: list[Reconstruction], context: Context) -> Exam:
    """A joined exam is only as trustworthy as its most guided part."""
    infos = [describe_image(part.frame, part.provenance, context) for part in parts]
    weakest = max(infos, key=lambda info: (info.generation, info.acceleration))
    return Exam(volume.data.numpy(force=True), replace(weakest, volume=infos[0].volume, grid=volume.grid))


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
