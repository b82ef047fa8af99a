"""A volume by the networks, and the series that go beside it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import partial

import torch

from gadgets.context import Context
from gadgets.finishing import finish, full_scale, on_recon_grid, unguided_provenance
from gadgets.items import Centred, Encoded, ExtraSeries, Guided, Reconstruction, Slices
from lggs_core.inference import Prior, Solution, combine_coils, run_networks
from lggs_core.kspace import to_planes
from lggs_core.network.config import Precision
from lggs_core.network.forms import warm_up
from lggs_core.network.weights import Weights
from lggs_core.problem import Problem
from lggs_core.sampling import is_fully_sampled


@dataclass(frozen=True)
class Reconstructor:
    """The fields are the properties of `LggsReconstruction`, with the weights read."""

    guided: Weights
    unguided: Weights
    unguided_series: bool
    reliance_series: bool
    disagreement_series: bool
    consistency_steps: int | None
    precision: Precision

    def warm_up(self, device: torch.device) -> None:
        """Do now what the first scan would otherwise wait for."""
        for weights in (self.guided, self.unguided):
            warm_up(weights.network_on(device, self.precision))

    def reconstruct(self, items: Iterable[object], context: Context) -> Iterator[object]:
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
            because = "cut short" if context.report.is_cut_short else "fully sampled"
            provenance = unguided_provenance(measurement, "coil combination", because)
            return finish(combine_coils(problem), measurement, provenance, blurred, is_completed=False)
        provenance = unguided_provenance(measurement, "unguided network", encoded.unguided_because)
        provenance = replace(provenance, weights=self.unguided.name)
        return finish(
            self._solve(problem, None, context), measurement, provenance, blurred, is_completed=True
        )

    def _with_prior(self, problem: Problem, guided: Guided, context: Context) -> Iterator[object]:
        measurement, blurred = guided.encoded.measurement, guided.encoded.preview.volume.data
        frame = measurement.frame
        prior = Prior(to_planes(guided.guide, frame.is_3d), to_planes(guided.valid, frame.is_3d))
        provenance = replace(
            unguided_provenance(measurement, "LGGS", ""),
            weights=self.guided.name,
            prior=guided.prior,
            unguided_because=None,
        )
        solved: list[Solution] = []

        def batches() -> Iterator[Solution]:
            for solution in self._solve(problem, prior, context):
                solved.append(solution._replace(residual=None))
                yield solution

        yield from finish(batches(), measurement, provenance, blurred, is_completed=True)

        extra = partial(ExtraSeries, frame=frame, provenance=provenance)
        if self.unguided_series:
            encoded = replace(guided.encoded, unguided_because="a second opinion")
            for part in self._alone(problem, encoded, context):
                yield ExtraSeries(name="unguided", **{f.name: getattr(part, f.name) for f in fields(Slices)})
        if self.reliance_series:
            reliance = torch.cat([each.reliance for each in solved if each.reliance is not None])
            yield extra(name="reliance", volume=on_recon_grid(reliance, frame), full_scale=1)
        if self.disagreement_series:
            from lggs_core.disagreement import disagreement  # SciPy is slow to import

            spacing_mm = frame.grid.spacing_mm[:2] if frame.is_3d else frame.grid.spacing_mm[1:]
            image = torch.cat([solution.image for solution in solved])
            change = on_recon_grid(disagreement(problem, prior, image, tuple(spacing_mm)), frame)
            yield extra(name="disagreement", volume=change, full_scale=full_scale(blurred))

    def _solve(self, problem: Problem, prior: Prior | None, context: Context) -> Iterator[Solution]:
        unguided = self.unguided.network_on(context.device, self.precision)
        guidance = None if prior is None else (self.guided.network_on(context.device, self.precision), prior)
        progress = partial(context.progress, "Network")
        return run_networks(problem, unguided, guidance, progress, self.consistency_steps)
