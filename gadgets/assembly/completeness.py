"""Whether a scan ran to its end. No flag or message says so reliably; only the lines that arrived do.

A scan may leave lines out by design. A cut shows as a pattern that its order in time would have gone on with.
Lines of zeros have arrived too: their writer knew of them.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gadgets.assembly import flags
from gadgets.assembly.axes import Axis, Warn
from gadgets.assembly.layout import Layout
from gadgets.assembly.lines import STEP_1, STEP_2, Lines, groups

LOOPS = {"slice": "slices", "contrast": "echoes", "set": "sets"}


def whole_repetitions(lines: Lines, numbers: np.ndarray, layout: Layout, warn: Warn) -> np.ndarray:
    """The lines `numbers`, less a later repetition that is unfinished. That leaves the earlier ones good."""
    imaging = numbers[flags.is_imaging(lines.heads[numbers])]
    imaging = imaging[np.argsort(lines.heads["scan_counter"][imaging], kind="stable")]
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
        _is_start_of(_keys(lines, last), _keys(lines, first)) or any(_gaps(lines, last, layout))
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
        _is_start_of(_places(lines, each), _places(lines, longest)) for each in passes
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
            steps = _in_order_of_arrival(places[:, column])
            signal = lines.counter(name, measured)
            if _stops_early(steps, axis, places) or not signal.min() < axis.centre < signal.max() + (
                axis.size < 8
            ):
                planned = f"{axis.planned[0]} to {axis.planned[-1]}"
                yield f"{name} should run from {planned}, but only {signal.min()} to {signal.max()} arrived"
            if _lacks_shots(steps):
                yield f"the last of the shots that interleave along {name} are missing"
    if layout.is_3d and _lacks_end_of_row(places):
        yield "its last row of lines is unfinished"


def _may_be_cut(lines: Lines, imaging: np.ndarray, layout: Layout) -> bool:
    """Whether what passes for partial Fourier lies at the end of the outermost loop, as a cut would."""
    places = lines.places(imaging)
    return any(
        _stops_early(_in_order_of_arrival(steps), replace(axis, is_stated=True), places)
        for steps, axis in zip(places.T, (layout.partition, layout.phase), strict=True)
        if axis.size > 1 and not axis.is_stated and _is_linear(steps)
    )


def _places(lines: Lines, numbers: np.ndarray) -> np.ndarray:
    return lines.places(numbers) @ [2**16, 1]


def _keys(lines: Lines, numbers: np.ndarray) -> np.ndarray:
    return _places(lines, numbers) << 16 | lines.counter("slice", numbers)


def _is_start_of(part: np.ndarray, whole: np.ndarray) -> bool:
    return len(part) < len(whole) and np.array_equal(part, whole[: len(part)])


def _in_order_of_arrival(steps: np.ndarray) -> np.ndarray:
    return steps[np.sort(np.unique(steps, return_index=True)[1])]


def _is_linear(steps: np.ndarray) -> bool:
    strides = np.diff(steps)
    return bool((strides >= 0).all() or (strides <= 0).all())


def _stops_early(steps: np.ndarray, axis: Axis, places: np.ndarray) -> bool:
    """Whether the pattern has room for more steps at an end of the planned ones."""
    gaps = np.diff(np.sort(steps))
    if not len(gaps):
        return True
    low, high = steps.min() - axis.planned[0], axis.planned[-1] - steps.max()
    if low + high <= round(len(axis.planned) / 32):  # whole shots seldom fill a matrix exactly
        return False
    is_lattice = len(set(gaps) - {1}) <= 3 and gaps.max() in (gaps[0], gaps[-1])
    slack = gaps.max() - 1 if is_lattice else 3 * gaps.max()
    if not _is_rectangular(places):  # the outermost rows of an ellipse or a random pattern may be empty
        slack = max(slack, len(axis.planned) // 32 + 1)
    is_usual = any(abs(max(low, high) - n * len(axis.planned) / 8) <= gaps.max() for n in (1, 2, 3))
    if not axis.is_stated and min(low, high) <= slack and is_usual:  # partial Fourier, in eighths
        return False
    if _is_linear(steps):
        # It shows where it began, and what is missing there, or equally at both ends, was not meant.
        before, after = (low, high) if steps[0] < steps[-1] else (high, low)
        return bool(after > slack and abs(after - before) > min(before, gaps.max()))
    # Interleaved shots reach both ends early. A centric order gets there last, so a cut shortens both alike.
    is_interleaved = np.ptp(steps[: len(steps) // 2]) > 0.75 * np.ptp(steps)
    is_symmetric = abs(high - low) <= min(low, high, gaps.max())
    return bool(max(low, high) > slack and not (is_interleaved and is_symmetric))


def _is_rectangular(places: np.ndarray) -> bool:
    """Whether the rows of `places` (line, 2) have one length, apart from the centre and the last."""
    counts = np.unique(places[:, 0], return_counts=True)[1]
    low, high = np.quantile(counts, [0.1, 0.5])
    return len(counts) == 1 or bool(high - low <= 1)


def _lacks_shots(steps: np.ndarray) -> bool:
    """Evenly spaced shots add up to a lattice, which may be denser at its centre but has no holes."""
    strides = np.diff(steps)
    turns = np.flatnonzero(np.sign(strides) != np.sign(strides[:1]))
    if not len(turns) or turns[0] < 2:
        return False
    shot = abs(strides[: turns[0]])
    if np.bincount(shot).max() <= len(shot) / 2 or shot.sum() < np.ptp(steps) / 2:
        return False
    gaps = np.diff(np.sort(steps))
    outwards = np.maximum(np.minimum.accumulate(gaps), np.minimum.accumulate(gaps[::-1])[::-1])
    is_lopsided = max(gaps[0], gaps[-1]) == 2 * min(gaps[0], gaps[-1]) == np.median(shot)
    return bool((gaps >= 2 * outwards).any() or is_lopsided)


def _lacks_end_of_row(places: np.ndarray) -> bool:
    """Whether the inner loop of a 3D lattice stopped before it had gone as far as the two times before."""
    inner = int((np.diff(places, axis=0) != 0).sum(0).argmax())
    rows = np.split(places[:, inner], np.flatnonzero(np.diff(places[:, 1 - inner])) + 1)
    if len(rows) < 3:
        return False
    *before, last = (np.unique(row) for row in rows[-3:])
    gaps = {gap for row in before for gap in np.diff(row).tolist()}
    spans_all = all(np.ptp(row) > np.ptp(places[:, inner]) - 2 * max(gaps, default=0) for row in before)
    is_shorter = len(last) < min(map(len, before)) - (gaps != {1})
    return len(gaps) == 1 and spans_all and is_shorter
