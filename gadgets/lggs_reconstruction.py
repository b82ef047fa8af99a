"""The reconstruction itself."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

from gadgets.context import Context
from gadgets.finishing import finish, on_recon_grid, unguided_provenance
from gadgets.items import Centred, Encoded, ExtraSeries, Guided, Reconstruction
from lggs_core.inference import Prior, Solution, run_networks
from lggs_core.kspace import to_planes
from lggs_core.network.weights import GUIDED, UNGUIDED, Weights, load_weights
from lggs_core.problem import Problem
from lggs_core.sampling import is_fully_sampled
from lggs_core.sense import merge_sets


@dataclass(frozen=True, slots=True, kw_only=True)
class LggsReconstruction:
    """Run LGGS if there is a guide, else the unguided network. A fully sampled scan needs neither."""

    takes: ClassVar[tuple[type, ...]] = (Centred,)
    gives: ClassVar[tuple[type, ...]] = (Reconstruction, ExtraSeries)

    guided_weights: Path | None = None
    """A file from `lggs train`, instead of the shipped guided weights."""

    unguided_weights: Path | None = None
    """Likewise for the unguided network."""

    unguided_series: bool = False
    """Beside a guided image, give the unguided one as a second opinion."""

    reliance_series: bool = False
    """Beside a guided image, show the share of attention, 0 to 1, that went to the prior."""

    disagreement_series: bool = False
    """Beside a guided image, show how far the new data differ from the prior, in the image's units."""

    _guided: Weights = field(init=False, repr=False, compare=False)
    _unguided: Weights = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_guided", load_weights(self.guided_weights or GUIDED))
        object.__setattr__(self, "_unguided", load_weights(self.unguided_weights or UNGUIDED))
        if self._guided.network.config.n_guides == 0:
            raise ValueError("guided_weights holds an unguided network")
        if self._unguided.network.config.n_guides > 0:
            raise ValueError("unguided_weights holds a guided network")

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        for item in items:
            if not isinstance(item, Centred):
                yield item
            elif isinstance(item.source, Guided):
                yield from self._with_prior(item.problem, item.source, context)
            else:
                yield self._alone(item.problem, item.source, context)

    def _alone(self, problem: Problem, encoded: Encoded, context: Context) -> Reconstruction:
        measurement = encoded.measurement
        if is_fully_sampled(measurement.kspace.mask):
            volume = finish(merge_sets(problem.centred) * problem.scale, measurement, is_completed=False)
            provenance = unguided_provenance(measurement, "coil combination", "fully sampled")
        else:
            volume = finish(self._solve(problem, None, context).image, measurement, is_completed=True)
            provenance = unguided_provenance(measurement, "unguided network", encoded.unguided_because)
            provenance = replace(provenance, weights=self._unguided.name)
        return Reconstruction(volume=volume, frame=measurement.frame, provenance=provenance)

    def _with_prior(self, problem: Problem, guided: Guided, context: Context) -> Iterator[object]:
        measurement, frame = guided.encoded.measurement, guided.encoded.measurement.frame
        prior = Prior(to_planes(guided.guide, frame.is_3d), to_planes(guided.valid, frame.is_3d))
        solution = self._solve(problem, prior, context)
        provenance = replace(
            unguided_provenance(measurement, "LGGS", ""),
            weights=self._guided.name,
            prior=guided.prior,
            unguided_because=None,
        )
        volume = finish(solution.image, measurement, is_completed=True)
        yield Reconstruction(volume=volume, frame=frame, provenance=provenance)

        extra = partial(ExtraSeries, frame=frame)
        if self.unguided_series:
            alone = self._alone(
                problem, replace(guided.encoded, unguided_because="a second opinion"), context
            )
            yield extra(name="unguided", volume=alone.volume, provenance=alone.provenance)
        if self.reliance_series:
            yield extra(
                name="reliance", volume=on_recon_grid(solution.reliance, frame), provenance=provenance
            )
        if self.disagreement_series:
            from lggs_core.disagreement import disagreement  # SciPy is slow to import

            spacing_mm = frame.grid.spacing_mm[:2] if frame.is_3d else frame.grid.spacing_mm[1:]
            change = disagreement(problem, prior, solution.image, tuple(spacing_mm))
            yield extra(name="disagreement", volume=on_recon_grid(change, frame), provenance=provenance)

    def _solve(self, problem: Problem, prior: Prior | None, context: Context) -> Solution:
        # Copies, because moving a module changes it, and scans on several devices may share this gadget.
        unguided, guided = (deepcopy(w.network).to(context.device) for w in (self._unguided, self._guided))
        guidance = None if prior is None else (guided, prior)
        return run_networks(problem, unguided, guidance, partial(context.progress, "Network"))
