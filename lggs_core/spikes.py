"""Finding and repairing RF spikes: a few samples far above all that surrounds them in k-space."""

import numpy as np

RATIO = 16
"""In power, of a spike to the strongest of its surroundings."""

FLANK = range(5, 9)
"""The distances along the readout of the samples that a spike must exceed; it may be five samples long."""

WINDOW = 64
"""The samples around a spike that its repair draws on."""


def flank_level(power: np.ndarray) -> np.ndarray:
    """(line, sample): the greatest power on each sample's quieter side, which the echo or a spike spares."""
    n, reach = power.shape[1], FLANK[-1]
    padded = np.pad(power, ((0, 0), (reach, reach)), constant_values=np.inf)
    spans = np.maximum.reduce(
        [padded[:, start : start + n + FLANK[0] + reach] for start in range(len(FLANK))]
    )
    return np.minimum(spans[:, :n], spans[:, -n:])


def has_peak(power: np.ndarray) -> np.ndarray:
    """(line,), bool: whether a line may hold a spike, going by itself alone."""
    return (power > RATIO * flank_level(power)).any(1)


def find(power: np.ndarray, places: np.ndarray, suspects: np.ndarray, stated_echo: int) -> np.ndarray:
    """(suspect, sample), bool: the spikes in the lines `suspects` of one slice or slab.

    `power` is (line, sample), and `places` (line, 2) are the encoding steps. An object's own peaks reach into
    the lines nearby, or else, as in a grid phantom, recur on the opposite side of k-space.
    """
    n_lines, n_samples = power.shape
    centre_line, centre_sample = _centre(power, places, stated_echo)
    own = power[suspects]
    nearby, opposite = np.zeros_like(own), np.zeros_like(own)
    for outer in range(2 if np.ptp(places[:, 0]) else 1):
        keys = places[:, outer] * 2**18 + places[:, 1 - outer]
        order = np.argsort(keys, kind="stable")
        rank = np.argsort(order)[suspects]
        for step in (-1, 1):
            beside = np.where((rank + step < 0) | (rank + step >= n_lines), rank - step, rank + step)
            nearby = np.maximum(nearby, power[order[beside.clip(0, n_lines - 1)]])
        across = np.searchsorted(keys[order], 2 * keys[centre_line] - keys[suspects])
        for step in range(-2, 3):
            others = order[(across + step).clip(0, n_lines - 1)]
            counts = (others != suspects) | (suspects == centre_line)
            opposite = np.maximum(opposite, power[others] * counts[:, None])
    mirrored = (2 * centre_sample - np.arange(n_samples)).clip(0, n_samples - 1)
    level = np.maximum.reduce([flank_level(own), _widened(nearby, 1), _widened(opposite, 2)[:, mirrored]])
    level = np.maximum(level, np.maximum(np.median(own, 1, keepdims=True), 1e-12 * power[centre_line].max()))
    # The echo is its own opposite, but never so far above the very next samples.
    for echo in np.flatnonzero(suspects == centre_line):
        beside = own[echo].take([centre_sample - 1, centre_sample + 1], mode="wrap")
        level[echo, centre_sample] = 4 * max(*beside, nearby[echo, centre_sample])
    is_spike = own > RATIO * level
    for _ in range(FLANK[0]):  # with its weaker start and tail
        is_spike |= _widened(is_spike, 1) & (own > 3 * level)
    return is_spike


def repair(samples: np.ndarray, is_spike: np.ndarray) -> tuple[np.ndarray, float]:
    """A line (coil, sample) with its spikes interpolated, and about how much energy is then still wrong.

    The best estimate puts least into those parts of the field of view that the samples nearby leave empty.
    With an oversampled readout it is right nearly to the noise; at worst it is zero.
    """
    line, error = np.where(is_spike, 0, samples).astype(complex), 0.0
    spikes = np.flatnonzero(is_spike)
    for run in np.split(spikes, np.flatnonzero(np.diff(spikes) > WINDOW // 8) + 1):
        around = np.arange(run[0] - WINDOW // 2, run[-1] + WINDOW // 2 + 1)
        taper = np.hanning(len(around) + 2)[1:-1] * ((around >= 0) & (around < len(is_spike)))
        piece, gap = line[:, around.clip(0, len(is_spike) - 1)] * taper, run - around[0]
        for _ in range(8):
            spectrum = np.fft.fft(piece)
            profile = np.square(abs(spectrum)).sum(0)
            profile = sum(np.roll(profile, shift) for shift in range(-3, 4)) / (7 * np.square(taper).sum())
            weights = 1 / (profile + 1e-9 * profile.max() + 1e-100)
            covariance = np.linalg.inv(np.fft.ifft(weights)[gap[:, None] - gap])
            piece[:, gap] -= np.fft.ifft(spectrum * weights)[:, gap] @ covariance.T
        line[:, run] = piece[:, gap] / taper[gap]
        error += covariance.trace().real
    return line.astype(np.complex64), error


def _centre(power: np.ndarray, places: np.ndarray, stated_echo: int) -> tuple[int, int]:
    """The line and sample of the echo, which unlike a spike stands on a broad base."""
    lines = np.argsort(power.sum(1))[-256:]
    n = power.shape[1] - FLANK[0]
    base = np.minimum.reduce([power[lines, start : start + n] for start in range(FLANK[0] + 1)])
    line = base.sum(1).argmax()
    start = int(base[line].argmax())
    centre = int(lines[line]), start + int(power[lines[line], start : start + FLANK[0] + 1].argmax())
    # A head with a dark skull can give a narrow echo, and its broadest line a few steps away.
    is_near = (abs(places - places[centre[0]]) <= np.ptp(places, axis=0) / 6).all(1)
    is_broad = RATIO * np.maximum(np.roll(power, 1, 1), np.roll(power, -1, 1)) > power
    stated = power * (is_near[:, None] & is_broad & (abs(np.arange(power.shape[1]) - stated_echo) <= 2))
    return divmod(int(stated.argmax()), power.shape[1]) if stated.max() > power[centre] else centre


def _widened(values: np.ndarray, reach: int) -> np.ndarray:
    """(line, sample): the greatest value within `reach` samples."""
    padded = np.pad(values, ((0, 0), (reach, reach)))
    return np.maximum.reduce([padded[:, start : start + values.shape[1]] for start in range(2 * reach + 1)])
