"""Whether a scan ran to its end. No flag or message says so reliably; only the lines that arrived do.

A scan may leave lines out by design. A cut shows as a pattern that its order in time would have gone on with.
Lines of zeros have arrived too: their writer knew of them.
"""

from collections.abc import Iterator

import numpy as np

from gadgets.kspace_assembly.axes import Warn
from gadgets.kspace_assembly.layout import Layout
from gadgets.kspace_assembly.lines import STEP_1, STEP_2, Lines
from gadgets.scan import flags
from lggs_core import line_patterns as patterns

LOOPS = {"slice": "slices", "contrast": "echoes", "set": "sets"}


def whole_repetitions(lines: Lines, numbers: np.ndarray, layout: Layout, warn: Warn) -> np.ndarray:
    """The lines `numbers`, less a later repetition that is unfinished. That leaves the earlier ones good."""
    imaging = numbers[flags.is_imaging(lines.headers[numbers])]
    imaging = imaging[np.argsort(lines.headers["scan_counter"][imaging], kind="stable")]
    repetitions = lines.split(imaging, "repetition")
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
    n_whole = len(repetitions)
    is_unfinished = patterns.is_start_of(lines.keys(last, "slice"), lines.keys(first, "slice"))
    if n_whole > 1 and (is_unfinished or any(_gaps(lines, last, layout))):
        n_whole -= 1
        numbers = numbers[lines.counter("repetition", numbers) != lines.counter("repetition", last[:1])]
    if n_whole < max(len(repetitions), layout.encoding.n_planned("repetition")):
        warn(f"the run ended early; only its {n_whole} whole repetitions are reconstructed", "header")
    return numbers


def _gaps(lines: Lines, numbers: np.ndarray, layout: Layout) -> Iterator[str]:
    """What is missing from one repetition, whose imaging lines are `numbers` in the order of time."""
    measured = numbers[lines.energy[numbers] > 0]
    for name, plural in LOOPS.items():
        n_planned = max(lines.n_distinct(name, numbers), layout.encoding.n_planned(name))
        if (n := lines.n_distinct(name, measured)) < n_planned:
            yield f"{n} of its {n_planned} {plural} arrived"

    slices = lines.split(numbers, *LOOPS, "phase")
    images = lines.split(numbers, "contrast", "set", "phase")
    if len({lines.n_distinct("slice", each) for each in images}) > 1:
        yield "some echoes or sets lack slices"
    n_measured = [len(np.unique(lines.keys(each[lines.energy[each] > 0]))) for each in slices]
    passes = lines.split(numbers, *LOOPS, "phase", "average")
    longest = lines.keys(max(passes, key=len))
    has_unfinished_pass = any(patterns.is_start_of(lines.keys(each), longest) for each in passes)
    if min(n_measured) < max(n_measured) / 2 or has_unfinished_pass:
        yield "some slices, echoes or averages lack their last lines"
    if n_planned := layout.encoding.n_planned("average"):
        n = min(np.unique(lines.keys(each), return_counts=True)[1].max() for each in slices)
        if max(n, min(lines.n_distinct("average", each) for each in slices)) < n_planned:
            yield f"{n} of its {n_planned} averages arrived"

    places = lines.places(max(slices, key=len))
    for column, name, axis in ((0, STEP_2, layout.partition), (1, STEP_1, layout.phase)):
        if axis.size > 1:
            steps = patterns.in_order_of_arrival(places[:, column])
            signal = lines.counter(name, measured)
            spans_centre = signal.min() < axis.centre < signal.max() + (axis.size < 8)
            if patterns.stops_early(steps, axis.planned, axis.is_stated, places) or not spans_centre:
                planned = f"{axis.planned[0]} to {axis.planned[-1]}"
                yield f"{name} should run from {planned}, but only {signal.min()} to {signal.max()} arrived"
            if patterns.lacks_shots(steps):
                yield f"the last of the shots that interleave along {name} are missing"
    if layout.is_3d and patterns.lacks_end_of_row(places):
        yield "its last row of lines is unfinished"


def _may_be_cut(lines: Lines, imaging: np.ndarray, layout: Layout) -> bool:
    """Whether what passes for partial Fourier lies at the end of the outermost loop, as a cut would."""
    places = lines.places(imaging)
    return any(
        patterns.stops_early(patterns.in_order_of_arrival(steps), axis.planned, True, places)
        for steps, axis in zip(places.T, (layout.partition, layout.phase), strict=True)
        if axis.size > 1 and not axis.is_stated and patterns.is_linear(steps)
    )
