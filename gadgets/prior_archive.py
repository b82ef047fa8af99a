"""Keeping a scan's images as priors for the subject's next visit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from gadgets.context import Context
from gadgets.findings import Finding, is_suspect
from gadgets.items import Counters, Reconstruction
from prior_store.subjects import named_subject


@dataclass(frozen=True, slots=True, kw_only=True)
class PriorArchive:
    """Store each volume's first repetition as a prior, once it is delivered and unless it is suspect."""

    takes: ClassVar[tuple[type, ...]] = (Reconstruction,)
    gives: ClassVar[tuple[type, ...]] = (Reconstruction,)

    even_if_cut_short: bool = False
    """Store a scan that lacks lines which its header promises. By default it counts as aborted."""

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        from gadgets.steps.prior_lookup import is_another_person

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
        from gadgets.steps.prior_archive import archive

        if objection := self._objection(volumes, context.report.findings):
            context.report.warn(f"not stored as a prior, as {objection}", "not-stored")
            return
        for parts in volumes:
            archive(parts, subject, context)

    def _objection(self, volumes: list[list[Reconstruction]], findings: list[Finding]) -> str | None:
        if not all(part.is_checked for parts in volumes for part in parts):
            return "ImageCheck has not judged the image; it must come first, and needs the solver's fit"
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
