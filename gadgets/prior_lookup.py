"""Finding the exams that may guide a scan."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from gadgets.context import Context
from gadgets.items import Encoded, WithPriors


@dataclass(frozen=True, slots=True, kw_only=True)
class PriorLookup:
    """List the subject's earlier exams that may guide an undersampled scan, best first."""

    takes: ClassVar[tuple[type, ...]] = (Encoded,)
    gives: ClassVar[tuple[type, ...]] = (WithPriors, Encoded)
    rehearses: ClassVar[bool] = True

    exam: str | None = None
    """Use this exam of the subject, whatever its date and contrast. `lggs prior list` shows the ids."""

    n_candidates: int | None = None
    """The most exams to try, each at the cost of a registration. By default all, until one matches."""

    def __post_init__(self) -> None:
        if self.n_candidates is not None and self.n_candidates < 1:
            raise ValueError(f"n_candidates must be at least 1, got {self.n_candidates}")

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        from gadgets.steps.prior_lookup import choose_priors
        from lggs_core.sampling import is_fully_sampled

        for item in items:
            if not isinstance(item, Encoded) or is_fully_sampled(item.measurement.kspace.mask):
                yield item
                continue
            choice = choose_priors(item.measurement, context, self.exam or None)
            if choice.candidates:
                yield WithPriors(encoded=item, candidates=choice.candidates[: self.n_candidates])
            else:
                yield replace(item, unguided_because=choice.none_because)
