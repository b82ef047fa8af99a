"""Undoing the motion of a whole volume, slab by slab."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lggs_core.batches import Progress, one_thread, stream_jobs
from lggs_core.espirit import CALIBRATION_SIZE
from lggs_core.fourier import fft, resize
from lggs_core.kspace import KSpace
from lggs_core.motion.correction import Correction, correct
from lggs_core.motion.estimation import first_move
from lggs_core.motion.model import Estimate
from lggs_core.motion.shots import MOST_SHOTS, Timing
from lggs_core.motion.slab import Slab
from lggs_core.motion.track import Pose, track

N_TRIED = 2
"""Of the suspect slices. If motion explains none of them, the rest are left alone."""

MOST_MISFIT_LEFT = 0.5
"""Poses also absorb a little of what is not motion."""

LEAST_MOVE = 0.15
"""Millimetres or degrees."""


class Corrected(NamedTuple):
    """`Correction` has the meaning of the two k-spaces, which are here in the scale of the data."""

    planned: KSpace
    measured: KSpace
    poses: tuple[Pose, ...]
    n_down_weighted: int
    """The most shots of any slab that no pose explains."""

    has_central_shots: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class MovedScan:
    kspace: KSpace
    noise_std: float
    echo: Tensor
    spacing_mm: np.ndarray
    is_3d: bool
    timing: Timing
    acs: Tensor
    """(plane, coil, row, column)."""

    is_acs_own: bool
    n_sets: Literal["auto", "1"]

    def may_have_moved(self, n: int) -> bool:
        """A quick look at slab `n`. The poses of short or very many shots would follow the maps' errors."""
        slab, still = self._slab(n)
        if not slab.has_central_shots or len(still.poses) > min(MOST_SHOTS // 2, len(slab.lines) // 4):
            return False
        with one_thread():
            return first_move(slab, still) > LEAST_MOVE

    def corrected(
        self, scout: Tensor | None, suspects: Sequence[int], progress: Progress
    ) -> Corrected | None:
        """None unless motion explains one of the first `suspects` among the slabs. `scout` is (z, y, x)."""
        found: dict[int, Correction | None] = {}

        def correct_all(slabs: Sequence[int], lead: int | None) -> None:
            def one(at: slice) -> Correction | None:
                n = slabs[at.start]
                leading = found[lead] if lead is not None and self._are_interleaved(n, lead) else None
                own = scout if scout is None or self.is_3d else scout[n]
                return correct(*self._slab(n), own, leading.estimate.poses if leading else None)

            jobs = ((slice(i, i + 1), one) for i in range(len(slabs)))
            found.update(
                zip(slabs, stream_jobs(jobs, len(slabs), torch.device("cpu"), progress), strict=True)
            )

        correct_all(suspects[:N_TRIED], None)
        leads = [n for n, each in found.items() if each and each.misfit_left < MOST_MISFIT_LEFT]
        if not leads:
            return None
        correct_all([n for n in range(1 if self.is_3d else len(self.acs)) if n not in found], leads[0])
        return self._joined([each for _, each in sorted(found.items())])

    def _joined(self, slabs: list[Correction | None]) -> Corrected:
        def kspace(n: int, which: str) -> KSpace:
            if not slabs[n]:
                return self.kspace.plane(n)
            part = getattr(slabs[n], which)
            return replace(part, samples=part.samples * self.noise_std)

        planned, measured = (
            KSpace.joined([kspace(n, which) for n in range(len(slabs))]) for which in ("planned", "measured")
        )
        estimates = {n: each.estimate for n, each in enumerate(slabs) if each}
        poses = [each.poses.numpy() for each in estimates.values()]
        n_down_weighted = max(int((each.weights < 0.5).sum()) for each in estimates.values())
        course = track([*map(self._clock, estimates)], poses, self.timing.is_in_seconds)
        return Corrected(
            planned, measured, course, n_down_weighted, all(each.has_central_shots for each in slabs if each)
        )

    def _slab(self, n: int) -> tuple[Slab, Estimate]:
        """With the estimate that the head was still."""
        shots = self._shots(n)
        if self.is_3d:
            lines, acs = fft(self.kspace.samples.permute(2, 1, 0), (-1,)), fft(self.acs.movedim(0, -1), (-1,))
        else:
            lines, acs = self.kspace.dense(slice(n, n + 1))[0].transpose(0, 1)[shots >= 0], self.acs[n]
        slab = Slab(
            lines=lines * self.echo / self.noise_std,
            echo=self.echo,
            shots=shots,
            spacing_mm=torch.tensor(self.spacing_mm[-1 - shots.ndim :]).float(),
            has_centre=self.is_acs_own,
        )
        acs = resize(acs, (min(CALIBRATION_SIZE, acs.shape[-1]),)) / self.noise_std
        n_shots = int(shots.max()) + 1
        return slab, Estimate(
            poses=torch.zeros(n_shots, 6 if self.is_3d else 3),
            weights=torch.ones(n_shots),
            acs=acs,
            own_block=tuple(acs.shape[1:]) if self.is_acs_own else None,
            n_sets=self.n_sets,
        )

    def _are_interleaved(self, n: int, other: int) -> bool:
        """Whether two slices have the same shots at about the same times."""
        if not torch.equal(self._shots(n), self._shots(other)):
            return False
        return bool(abs(self._clock(n) - self._clock(other)).max() <= np.diff(self._clock(n)).max(initial=0))

    def _shots(self, n: int) -> Tensor:
        """As in `Slab`. Undersampling after the fact may have left some without a line."""
        measured = self.kspace.mask[0] if self.is_3d else self.kspace.mask[n].any(1)
        shots = torch.from_numpy(self.timing.shots if self.is_3d else self.timing.shots[n])
        return torch.full_like(shots, -1).masked_scatter(
            measured, shots[measured].unique(return_inverse=True)[1]
        )

    def _clock(self, n: int) -> np.ndarray:
        """(shot,)."""
        shots, clock = self._shots(n).numpy(), self.timing.clock if self.is_3d else self.timing.clock[n]
        return np.bincount(shots[shots >= 0], clock[shots >= 0]) / np.bincount(shots[shots >= 0])
