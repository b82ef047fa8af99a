"""Whether a scan ran to its end. No flag or message says so reliably; only the lines that arrived do.

A scan may leave lines out by design. A cut shows as a pattern that its order in time would have gone on with.
Lines of zeros have arrived too: their writer knew of them.
"""

from collections.abc import Iterator

import numpy as np

from gadgets.kspace_assembly.axes import Warn
from gadgets.kspace_assembly.layout import Layout
from gadgets.kspace_assembly.lines import STEP_1, STEP_2, Lines, groups
from gadgets.scan import flags
from lggs_core.line_patterns import (
    in_order_of_arrival,
    is_linear,
    is_start_of,
    lacks_end_of_row,
    lacks_shots,
    stops_early,
)

LOOPS = {"slice": "slices", "contrast": "echoes", "set": "sets"}


def whole_repetitions(lines: Lines, numbers: np.ndarray, layout: Layout, warn: Warn) -> np.ndarray:
    """The lines `numbers`, less a later repetition that is unfinished. That leaves the earlier ones good."""
    imaging = numbers[flags.is_imaging(lines.headers[numbers])]
    imaging = imaging[np.argsort(lines.headers["scan_counter"][imaging], kind="stable")]
    repetitions = [imaging[each] for each in groups(lines.counter("repetition", imaging))]
    first, last = repetitions[0], repetitions[-1]
    if gap := next(_gaps(lines, first, layout), None):
        warn(f"the scan was cut short: {gap}", "cut-short", "severe")
        return numbers
    if _may_be_cut(lines, imaging, layout):
        warn(
            "the last lines are missing, through partial Fourier or because the scan was cut short; "
            "the header has no encodingLimits that tell which",
            "cut-short",
        )
    n_whole, limit = len(repetitions), layout.encoding.limits.get("repetition")
    if n_whole > 1 and (
        is_start_of(_keys(lines, last), _keys(lines, first)) or any(_gaps(lines, last, layout))
    ):
        n_whole -= 1
        numbers = numbers[lines.counter("repetition", numbers) != lines.counter("repetition", last[:1])]
    if n_whole < max(len(repetitions), limit.maximum - limit.minimum + 1 if limit else 0):
        warn(f"the run ended early; only its {n_whole} whole repetitions are reconstructed", "header")
    return numbers


def _gaps(lines: Lines, numbers: np.ndarray, layout: Layout) -> Iterator[str]:
    """What is missing from one repetition, whose imaging lines are `numbers` in the order of time."""
    limits = layout.encoding.limits
    measured = numbers[lines.energy[numbers] > 0]
    for name, plural in LOOPS.items():
        limit, arrived = limits.get(name), len(np.unique(lines.counter(name, numbers)))
        n_planned = max(arrived, limit.maximum - limit.minimum + 1 if limit else 0)
        if (n := len(np.unique(lines.counter(name, measured)))) < n_planned:
            yield f"{n} of its {n_planned} {plural} arrived"

    slices = [numbers[each] for each in groups(*(lines.counter(name, numbers) for name in (*LOOPS, "phase")))]
    images = groups(*(lines.counter(name, numbers) for name in ("contrast", "set", "phase")))
    if len({len(np.unique(lines.counter("slice", numbers[each]))) for each in images}) > 1:
        yield "some echoes or sets lack slices"
    n_measured = [len(np.unique(_places(lines, each[lines.energy[each] > 0]))) for each in slices]
    fullest = max(slices, key=len)
    passes = [each[average] for each in slices for average in groups(lines.counter("average", each))]
    longest = max(passes, key=len)
    if min(n_measured) < max(n_measured) / 2 or any(
        is_start_of(_places(lines, each), _places(lines, longest)) for each in passes
    ):
        yield "some slices, echoes or averages lack their last lines"
    if limit := limits.get("average"):
        n_planned = limit.maximum - limit.minimum + 1
        n = min(np.unique(_places(lines, each), return_counts=True)[1].max() for each in slices)
        if max(n, min(len(np.unique(lines.counter("average", each))) for each in slices)) < n_planned:
            yield f"{n} of its {n_planned} averages arrived"

    places = lines.places(fullest)
    for column, name, axis in ((0, STEP_2, layout.partition), (1, STEP_1, layout.phase)):
        if axis.size > 1:
            steps = in_order_of_arrival(places[:, column])
            signal = lines.counter(name, measured)
            if stops_early(
                steps, axis.planned, axis.is_stated, places
            ) or not signal.min() < axis.centre < signal.max() + (axis.size < 8):
                planned = f"{axis.planned[0]} to {axis.planned[-1]}"
                yield f"{name} should run from {planned}, but only {signal.min()} to {signal.max()} arrived"
            if lacks_shots(steps):
                yield f"the last of the shots that interleave along {name} are missing"
    if layout.is_3d and lacks_end_of_row(places):
        yield "its last row of lines is unfinished"


def _may_be_cut(lines: Lines, imaging: np.ndarray, layout: Layout) -> bool:
    """Whether what passes for partial Fourier lies at the end of the outermost loop, as a cut would."""
    places = lines.places(imaging)
    return any(
        stops_early(in_order_of_arrival(steps), axis.planned, True, places)
        for steps, axis in zip(places.T, (layout.partition, layout.phase), strict=True)
        if axis.size > 1 and not axis.is_stated and is_linear(steps)
    )


def _places(lines: Lines, numbers: np.ndarray) -> np.ndarray:
    return lines.places(numbers) @ [2**16, 1]


def _keys(lines: Lines, numbers: np.ndarray) -> np.ndarray:
    return _places(lines, numbers) << 16 | lines.counter("slice", numbers)
