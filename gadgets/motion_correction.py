"""Undoing the head's motion within a scan."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from gadgets.acs_extraction import AcsExtraction
from gadgets.image_check import MOST_OUTLYING, MOST_TOTAL
from gadgets.items import Encoded, WithCandidates
from gadgets.scan.context import Context
from gadgets.sensitivity_estimation import SensitivityEstimation
from lggs_core.errors import LggsError

if TYPE_CHECKING:
    from lggs_core.motion.scan import Corrected, MovedScan
    from lggs_core.volume import Volume

FAINT = 0.2
"""Of the misfit that `ImageCheck` tells of. Half a millimetre gives less, yet can double the error."""


@dataclass(frozen=True, slots=True, kw_only=True)
class MotionCorrection:
    """Where the lines fit no still head, find a rigid pose for each shot, and undo it if that fits better."""

    takes: ClassVar[tuple[type, ...]] = (Encoded,)
    gives: ClassVar[tuple[type, ...]] = (Encoded,)

    correct: bool = True
    """Off, a moved scan is only marked."""

    _acs: AcsExtraction = field(default=AcsExtraction(), init=False, repr=False, compare=False)
    _maps: SensitivityEstimation = field(
        default=SensitivityEstimation(), init=False, repr=False, compare=False
    )

    def link(self, chain: Iterable[object]) -> None:
        """The corrected lines are calibrated again, with this chain's own settings."""
        for gadget in chain:
            if isinstance(gadget, AcsExtraction | SensitivityEstimation):
                object.__setattr__(self, "_acs" if isinstance(gadget, AcsExtraction) else "_maps", gadget)

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        for item in items:
            yield self._corrected(item, context) if isinstance(item, Encoded) and self.correct else item

    def _corrected(self, item: Encoded, context: Context) -> Encoded:
        excess = _misfits(item, context)
        if not (suspects := sorted((n for n in excess if excess[n] > FAINT), key=lambda n: -excess[n])):
            return item
        scan, progress = self._moved_scan(item), partial(context.progress, "Motion")
        if excess[suspects[0]] <= 1 and not scan.may_have_moved(suspects[0]):
            return item
        # A moved scan fails the anatomy check. The prior must pass it afterwards, or its poses are dropped.
        if prior := _best_prior(item, context):
            from lggs_core.registration import SAME_HEAD, match_score, register, resample

            rough = register(prior, item.low_res, deformable=False)
            scout, _ = resample(prior, item.low_res.volume.grid, rough.transform)
            if result := scan.corrected(scout, suspects, progress):
                corrected = self._calibrated(item, result, context)
                if match_score(prior, corrected.low_res, register(prior, corrected.low_res)) >= SAME_HEAD:
                    return _reported(corrected, result, context)
        if result := scan.corrected(None, suspects, progress):
            return _reported(self._calibrated(item, result, context), result, context)
        return item

    def _moved_scan(self, item: Encoded) -> MovedScan:
        from lggs_core.motion.scan import MovedScan

        measurement, geometry = item.measurement, item.measurement.geometry
        assert measurement.timing
        return MovedScan(
            kspace=measurement.kspace,
            noise_std=measurement.noise_std,
            echo=geometry.echo,
            spacing_mm=geometry.grid.spacing_mm,
            is_3d=geometry.is_3d,
            timing=measurement.timing,
            acs=measurement.reference.kspace.central(self._acs.block_of(measurement)),
            is_acs_own=measurement.reference.is_own,
            n_sets="auto" if item.maps.shape[1] > 1 else "1",
        )

    def _calibrated(self, item: Encoded, result: Corrected, context: Context) -> Encoded:
        old = item.measurement
        reference = replace(old.reference, kspace=result.planned) if old.reference.is_own else old.reference
        measurement = replace(old, kspace=result.planned, reference=reference)
        (new,) = self._maps(self._acs([measurement], context), context)
        assert isinstance(new, Encoded)
        filled = result.measured if reference.is_own and not old.is_fully_sampled else new.filled
        return replace(item, measurement=measurement, maps=new.maps, low_res=new.low_res, filled=filled)


def _reported(item: Encoded, result: Corrected, context: Context) -> Encoded:
    shift = max(math.hypot(*pose.shift_mm) for pose in result.poses)
    turn = max(math.hypot(*pose.turn_deg) for pose in result.poses)
    sentence = f"the head moved by up to {shift:.1f} mm and {turn:.1f}°, which was corrected"
    if not result.has_central_shots:
        sentence += " only roughly, since the shots do not meet in a filled centre of k-space"
    elif result.n_down_weighted:
        sentence += f"; shots that fit no pose count less (up to {result.n_down_weighted} in a slice or slab)"
    context.report.warn(sentence, "motion", "warning" if result.has_central_shots else "severe")
    context.report.motion.append(result.poses)
    return item


def _misfits(item: Encoded, context: Context) -> dict[int, float]:
    """For each slab, `ImageCheck`'s test of the data on a linear image, over the limit of that test."""
    from lggs_core.motion.detection import linear_misfits
    from lggs_core.problem import Encoding

    measurement = item.measurement
    if measurement.timing is None:
        return {}
    encoding = Encoding(measurement.kspace, item.maps, context.device)
    found = linear_misfits(
        encoding, measurement.noise_std, measurement.geometry.is_3d, measurement.reference.is_own
    )
    return {n: max(each.outlying / MOST_OUTLYING, each.total / MOST_TOTAL) for n, each in enumerate(found)}


def _best_prior(item: Encoded, context: Context) -> Volume | None:
    import torch

    from lggs_core.plausible import check_plausible
    from lggs_core.volume import Volume

    if not isinstance(item, WithCandidates):
        return None
    try:
        check_plausible(item.candidates[0].info.grid)
        exam = context.store.load(item.candidates[0].info)
    except LggsError:  # PriorRegistration tells of it
        return None
    return Volume(torch.tensor(exam.image), exam.grid)
