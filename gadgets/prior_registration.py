"""Bringing the prior onto the new scan, if it shows the same head."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from gadgets.context import Context
from gadgets.items import Encoded, Guided, WithPriors
from gadgets.lggs_reconstruction import LggsReconstruction


@dataclass(frozen=True, slots=True, kw_only=True)
class PriorRegistration:
    """Register the best prior that passes the anatomy check, and resample it onto the scan."""

    takes: ClassVar[tuple[type, ...]] = (WithPriors,)
    gives: ClassVar[tuple[type, ...]] = (Guided, Encoded)
    rehearses: ClassVar[bool] = True

    method: Literal["rigid", "voxel-grids"] = "rigid"
    """Either a rigid fit, or the paper's shift of the voxel grids by whole voxels."""

    _solver: LggsReconstruction | None = field(default=None, init=False, repr=False, compare=False)

    def link(self, chain: Iterable[object]) -> None:
        """A scan with separate reference lines is registered by this chain's unguided image."""
        solvers = (each for each in chain if isinstance(each, LggsReconstruction))
        object.__setattr__(self, "_solver", next(solvers, None))

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        from gadgets.steps.prior_registration import first_usable

        solver = self._solver or LggsReconstruction()
        for item in items:
            yield first_usable(item, self.method, solver, context) if isinstance(item, WithPriors) else item
