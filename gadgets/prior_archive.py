"""Keeping a scan's images as priors for the subject's next visit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from gadgets.context import Context
from gadgets.findings import Finding, is_suspect
from gadgets.items import Counters, Reconstruction
from prior_store.subjects import usable_subject


@dataclass(frozen=True, slots=True, kw_only=True)
class PriorArchive:
    """Store each volume's first repetition as a prior, unless a severe finding says that it may be wrong."""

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
                    context.report.warn(
                        "not stored as a prior: no subject is known; name one with --subject", "not-stored"
                    )
                else:
                    _keep_if_first(item, firsts)
            yield item
        if firsts and (objection := self._objection(context.report.findings)):
            context.report.warn(f"not stored as a prior, as {objection}", "not-stored")
        elif subject is not None:
            for parts in firsts.values():
                archive(parts, subject, context)

    def _objection(self, findings: list[Finding]) -> str | None:
        if is_suspect(finding for finding in findings if finding.kind != "cut-short"):
            return "the image may be wrong"
        if any(finding.kind == "cut-short" for finding in findings) and not self.even_if_cut_short:
            return "lines are missing; see PriorArchive.even_if_cut_short"
        return None


def _keep_if_first(part: Reconstruction, firsts: dict[Counters, list[Reconstruction]]) -> None:
    counters = part.frame.counters
    parts = firsts.setdefault(replace(counters, repetition=0), [])
    if not parts or counters < parts[0].frame.counters:
        parts[:] = [part]
    elif counters == parts[0].frame.counters:
        parts.append(part)
