"""What the order and the signal of k-space lines tell about a scan, whatever its header says.

`steps` are the encoding steps along one axis, in their order of arrival, and `places` (line, 2) both steps.
"""

import numpy as np


def is_start_of(part: np.ndarray, whole: np.ndarray) -> bool:
    return len(part) < len(whole) and np.array_equal(part, whole[: len(part)])


def in_order_of_arrival(steps: np.ndarray) -> np.ndarray:
    return steps[np.sort(np.unique(steps, return_index=True)[1])]


def is_linear(steps: np.ndarray) -> bool:
    strides = np.diff(steps)
    return bool((strides >= 0).all() or (strides <= 0).all())


def stops_early(steps: np.ndarray, planned: range, is_stated: bool, places: np.ndarray) -> bool:
    """Whether the pattern has room for more steps at an end of the `planned` ones, stated or assumed."""
    gaps = np.diff(np.sort(steps))
    if not len(gaps):
        return True
    low, high = steps.min() - planned[0], planned[-1] - steps.max()
    if low + high <= round(len(planned) / 32):  # whole shots seldom fill a matrix exactly
        return False
    is_lattice = len(set(gaps) - {1}) <= 3 and gaps.max() in (gaps[0], gaps[-1])
    slack = gaps.max() - 1 if is_lattice else 3 * gaps.max()
    if not _is_rectangular(places):  # the outermost rows of an ellipse or a random pattern may be empty
        slack = max(slack, len(planned) // 32 + 1)
    is_usual = any(abs(max(low, high) - n * len(planned) / 8) <= gaps.max() for n in (1, 2, 3))
    if not is_stated and min(low, high) <= slack and is_usual:  # partial Fourier, in eighths
        return False
    if is_linear(steps):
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


def lacks_shots(steps: np.ndarray) -> bool:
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


def lacks_end_of_row(places: np.ndarray) -> bool:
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


def are_partitions(energy: np.ndarray) -> bool:
    """By the `energy` of each one's strongest line, which falls steeply for partitions but not slices."""
    beyond = energy[abs(np.arange(len(energy)) - energy.argmax()) >= min(3, len(energy) // 2)]
    return len(energy) > 2 and bool(beyond.max() < energy.max() / 4)


def asymmetries(lines: np.ndarray) -> np.ndarray:
    """(line, part, coil, coil): what a reversal negates in `lines` (line, coil, sample).

    That is the coils' covariance in each part of one half of the readout's view, less that in the other half.
    """
    views = np.fft.ifft(lines.astype(complex))
    norms = np.linalg.norm(views, axis=(1, 2), keepdims=True)
    views /= np.sqrt(norms * norms.max())  # strong lines count for more, but not for everything

    def covariance(columns: np.ndarray) -> np.ndarray:
        return views[..., columns] @ views[..., columns].conj().swapaxes(1, 2)

    parts = np.array_split(np.arange(1, (lines.shape[2] + 1) // 2), 8)
    return np.stack([covariance(part) - covariance(-part) for part in parts], 1)


def cosine(one: np.ndarray, other: np.ndarray) -> float:
    """Near zero where there is hardly any asymmetry to go by."""
    return float(np.vdot(one, other).real / (np.linalg.norm(one) * np.linalg.norm(other) + 1e-3))
