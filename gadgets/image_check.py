"""Letting the data judge every image. docs/checks.md has the error rates of its two tests."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from gadgets.items import Fit, Measurement, Reconstruction
from gadgets.scan.context import Context
from gadgets.scan.findings import Severity
from gadgets.scan.report import Report

if TYPE_CHECKING:
    from lggs_core.misfit import Misfit

MOST_OUTLYING = 0.008
"""Of a slice's signal. The image's error is several times the misfit, since it absorbs most of the damage."""

MOST_TOTAL = 0.025

RATE_PER_VIEW = 4
"""Where the centre of k-space is measured, the regulariser does most of the unfolding."""

MOST_UNDETERMINED = 0.05
"""Where it is not, the coils must unfold it. From here on the error is about twice that of a good scan."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ImageCheck:
    """Find images that may be wrong: those that do not explain the measured lines, or that stay aliased.

    A chain that does not list this gadget gets it after its solver, and only checked images are stored.
    """

    takes: ClassVar[tuple[type, ...]] = (Reconstruction,)
    gives: ClassVar[tuple[type, ...]] = (Reconstruction,)

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        check = None
        for item in items:
            if isinstance(item, Reconstruction) and item.fit:
                if check is None or item.first_slice == 0:
                    check = _VolumeCheck(item.fit.measurement, context.report)
                check.add(item.fit, item.first_slice)
                item = replace(item, fit=None, is_checked=True)
            yield item


class _VolumeCheck:
    """It keeps no k-space, which must be gone before the next volume's is made."""

    def __init__(self, measurement: Measurement, report: Report) -> None:
        from lggs_core.misfit import interior, sample_energy

        kspace, is_3d = measurement.kspace, measurement.geometry.is_3d
        self._report, measured = report, kspace.mask.any(0)
        is_whole = measurement.is_fully_sampled
        # A network fills in what partial Fourier leaves out, so that only the matrix has a rim.
        self._interior = interior(measured if is_whole else measured.new_ones(measured.shape))
        self._signal = sample_energy(kspace, measurement.noise_std).mul_(self._interior)
        self._signal = self._signal.sum(0 if is_3d else 2)
        if not is_whole and (cause := _why_aliased(measurement)):
            rate = f"{measurement.nominal_acceleration:.3g}×"
            report.warn(
                f"these coils cannot unfold {rate}, so aliasing remains: {cause}", "aliasing", "severe"
            )

    def add(self, fit: Fit, first_slice: int) -> None:
        """Judge a part of the volume: some slices of a 2D scan, or all of a 3D one."""
        from lggs_core.misfit import misfit

        kspace = fit.measurement.kspace
        counted = kspace.mask[first_slice : first_slice + len(fit.residual)] & self._interior
        counted &= fit.residual > 0  # a turn of the head takes some samples off their lines
        residual = fit.residual * counted
        if fit.measurement.geometry.is_3d:
            self._judge(misfit(residual.sum(0), self._signal, counted.sum(0), kspace.n_coils, 0), "")
            return
        usual = float(self._signal.sum(1).mean())
        for z, (lines, n_samples) in enumerate(
            zip(residual.sum(2), counted.sum(2), strict=True), first_slice
        ):
            found = misfit(lines[None], self._signal[z, None], n_samples[None], kspace.n_coils, usual)
            self._judge(found, f" of slice {z + 1}")

    def _judge(self, found: Misfit, where: str) -> None:
        if found.outlying > MOST_OUTLYING:
            self._tell(
                "severe",
                f"the image does not explain {found.n_outlying} of the measured lines{where}: the head "
                "moved, or the data hold interference or lines of another image",
            )
        elif found.total > MOST_TOTAL:
            unexplained = f"{found.total:.0%} of the signal{where}"
            self._tell("warning", f"the image leaves {unexplained} unexplained: look for faint ghosts")

    def _tell(self, severity: Severity, sentence: str) -> None:
        """Only the first of its severity, since motion spoils most slices."""
        if ("misfit", severity) not in ((each.kind, each.severity) for each in self._report.findings):
            self._report.warn(sentence, "misfit", severity)


def _why_aliased(measurement: Measurement) -> str | None:
    from lggs_core.fourier import resize
    from lggs_core.unfolding import central_block, n_independent_coils, undetermined_share

    mask, is_3d = measurement.kspace.mask, measurement.geometry.is_3d
    block = central_block(measurement.reference.kspace)
    n_views = n_independent_coils(block, measurement.noise_std, is_3d)
    # One view leaves the regulariser nothing to tell a structure from its alias by.
    if measurement.effective_acceleration > 1.2 + RATE_PER_VIEW * (n_views - 1):
        return f"they give the equivalent of {n_views:.1f} independent views along the phase direction"
    if measurement.reference.is_own:
        return None
    share = undetermined_share(block, resize(mask[len(mask) // 2], block.shape[1:]))
    if share > MOST_UNDETERMINED:
        return f"they leave {share:.0%} of the coarse anatomy open; embed the reference lines"
    return None
