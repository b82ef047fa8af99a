"""Keeping a scan's images as priors for the subject's next visit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from gadgets.context import Context
from gadgets.items import Counters, Reconstruction
from prior_store.subjects import usable_subject


@dataclass(frozen=True, slots=True, kw_only=True)
class PriorArchive:
    """Store each volume's first repetition as a prior, once the scan has ended without an error."""

    takes: ClassVar[tuple[type, ...]] = (Reconstruction,)
    gives: ClassVar[tuple[type, ...]] = (Reconstruction,)

    even_if_cut_short: bool = False
    """Store a scan that lacks lines which its header promises. By default it counts as aborted."""

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        from gadgets.steps.prior_archive import archive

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
                archive(parts, subject, context)


def _keep_if_first(part: Reconstruction, firsts: dict[Counters, list[Reconstruction]]) -> None:
    counters = part.frame.counters
    parts = firsts.setdefault(replace(counters, repetition=0), [])
    if not parts or counters < parts[0].frame.counters:
        parts[:] = [part]
    elif counters == parts[0].frame.counters:
        parts.append(part)
