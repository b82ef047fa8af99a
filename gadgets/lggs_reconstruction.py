"""The reconstruction itself."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor

from gadgets.context import Context
from gadgets.finishing import finish, full_scale, on_recon_grid, unguided_provenance
from gadgets.items import Centred, Encoded, ExtraSeries, Guided, Reconstruction
from lggs_core.inference import Prior, Solution, combine_coils, run_networks
from lggs_core.kspace import to_planes
from lggs_core.network.weights import GUIDED, UNGUIDED, Weights, load_weights
from lggs_core.problem import Problem
from lggs_core.sampling import is_fully_sampled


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
                yield from self._alone(item.problem, item.source, context)

    def _alone(self, problem: Problem, encoded: Encoded, context: Context) -> Iterator[Reconstruction]:
        measurement, blurred = encoded.measurement, encoded.preview.volume.data
        if is_fully_sampled(measurement.kspace.mask):
            provenance = unguided_provenance(measurement, "coil combination", "fully sampled")
            return finish(combine_coils(problem), measurement, provenance, blurred, is_completed=False)
        provenance = unguided_provenance(measurement, "unguided network", encoded.unguided_because)
        provenance = replace(provenance, weights=self._unguided.name)
        batches = (solution.image for solution in self._solve(problem, None, context))
        return finish(batches, measurement, provenance, blurred, is_completed=True)

    def _with_prior(self, problem: Problem, guided: Guided, context: Context) -> Iterator[object]:
        measurement, blurred = guided.encoded.measurement, guided.encoded.preview.volume.data
        frame = measurement.frame
        prior = Prior(to_planes(guided.guide, frame.is_3d), to_planes(guided.valid, frame.is_3d))
        provenance = replace(
            unguided_provenance(measurement, "LGGS", ""),
            weights=self._guided.name,
            prior=guided.prior,
            unguided_because=None,
        )
        solved: list[Solution] = []

        def batches() -> Iterator[Tensor]:
            for solution in self._solve(problem, prior, context):
                solved.append(solution)
                yield solution.image

        yield from finish(batches(), measurement, provenance, blurred, is_completed=True)

        extra = partial(ExtraSeries, frame=frame, provenance=provenance)
        if self.unguided_series:
            encoded = replace(guided.encoded, unguided_because="a second opinion")
            for part in self._alone(problem, encoded, context):
                yield ExtraSeries(name="unguided", **vars(part))
        if self.reliance_series:
            reliance = torch.cat([solution.reliance for solution in solved])
            yield extra(name="reliance", volume=on_recon_grid(reliance, frame), full_scale=1)
        if self.disagreement_series:
            from lggs_core.disagreement import disagreement  # SciPy is slow to import

            spacing_mm = frame.grid.spacing_mm[:2] if frame.is_3d else frame.grid.spacing_mm[1:]
            image = torch.cat([solution.image for solution in solved])
            change = on_recon_grid(disagreement(problem, prior, image, tuple(spacing_mm)), frame)
            yield extra(name="disagreement", volume=change, full_scale=full_scale(blurred))

    def _solve(self, problem: Problem, prior: Prior | None, context: Context) -> Iterator[Solution]:
        # Copies, because moving a module changes it, and scans on several devices may share this gadget.
        unguided, guided = (deepcopy(w.network).to(context.device) for w in (self._unguided, self._guided))
        guidance = None if prior is None else (guided, prior)
        return run_networks(problem, unguided, guidance, partial(context.progress, "Network"))
