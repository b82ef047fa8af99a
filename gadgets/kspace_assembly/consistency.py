"""Signs that a scan is not what its headers say, where the right image cannot be had."""

import numpy as np

from gadgets.kspace_assembly.axes import Warn
from gadgets.kspace_assembly.layout import Layout
from gadgets.kspace_assembly.lines import AXES, Lines
from gadgets.kspace_assembly.stacks import Slice, Stack
from lggs_core.line_patterns import asymmetries, cosine

N_LINES = 32
"""How many of the strongest lines a check looks at."""

MIRRORED_LINES, MIRRORED_ECHO = -0.3, -0.6
"""The cosines below which neighbouring lines, and two echoes, count as each other's mirror images."""


def check_repeats(lines: Lines, numbers: np.ndarray, layout: Layout, warn: Warn) -> None:
    """Lines of one slice that share all counters are averaged, which is right only if they agree."""
    keys = lines.keys(numbers, "average")
    order = np.argsort(keys, kind="stable")
    is_repeat = np.diff(keys[order]) == 0
    if not is_repeat.any():
        return
    pairs = np.stack([numbers[order[:-1]], numbers[order[1:]]])[:, is_repeat]
    pairs = pairs[:, np.argsort(lines.energy[pairs].sum(0))[-N_LINES:]]
    one, other = (lines.take(each, layout.n_columns) for each in pairs)
    difference = float((one - other).abs().double().square().sum())
    noise = pairs.size * lines.energy[numbers].min()  # at most
    if difference > 2 * noise + 0.005 * lines.energy[pairs].sum():  # a tenth, since signals drift
        warn(
            "lines repeat under the same counters but differ, as echoes do; they are mixed",
            "samples",
            "severe",
        )
    elif is_repeat.mean() >= 0.5:
        warn("lines repeat under the same counters, and agree; they are taken as averages", "header")


def check_polarity(lines: Lines, slices: list[np.ndarray], layout: Layout, warn: Warn) -> None:
    """A line read backwards shows each coil's view mirrored. `slices` are one slice's lines in each image."""
    found = [_asymmetries(lines, numbers, layout.n_columns) for numbers in slices]
    # With few lines or coils, neighbours look mirrored by chance.
    telling = [each for each in found if len(each) >= 16 and lines.n_coils >= 4]
    if any(cosine(each[:-1], each[1:]) < MIRRORED_LINES for each in telling):
        warn("some lines are reversed without their flag (22), which leaves ghosts", "samples", "severe")
    elif any(cosine(found[0].sum(0), each.sum(0)) < MIRRORED_ECHO for each in found[1:]):
        warn("some echoes are reversed without their flag (22), and so mirrored", "geometry", "severe")


def check_folding(lines: Lines, numbers: np.ndarray, layout: Layout, warn: Warn) -> None:
    """An encoded view smaller than the recon view is a rectangular one, or that of a folded SENSE scan."""
    centre = lines.strongest(numbers)
    for name, axis in AXES.items():
        ratio = layout.recon.fov_mm[axis] / layout.encoded.fov_mm[axis]
        if ratio < 1.1 or layout.encoded.matrix[axis] == 1:
            continue
        offsets = lines.places(numbers) - lines.places(np.array([centre]))
        is_central = (offsets[:, 1 - axis] == 0) & (abs(offsets[:, axis]) < N_LINES // 2)
        steps, first = np.unique(offsets[is_central, axis], return_index=True)
        samples = lines.take(numbers[is_central][first], layout.n_columns).numpy().astype(complex)
        # At the edge of the view, each line has the opposite sign of the last.
        taper = np.cos(np.pi * steps / N_LINES) ** 2
        edge = np.square(abs(np.tensordot(taper * (-1.0) ** steps, samples, 1))).sum()
        if edge > 0.5 * np.square(abs(taper[:, None, None] * samples)).sum():
            warn(
                f"along {name} only {1 / ratio:.0%} of the view is encoded and the head folds over, as in "
                "a SENSE scan; unfolding it needs reference lines with the whole view",
                "aliasing",
                "severe",
            )


def check_simultaneous(reference: list[Slice], stacks: list[Stack], warn: Warn) -> None:
    """Simultaneous slices arrive summed under one position, but their reference scan shows each alone."""
    slices = [each for stack in stacks for each in stack]
    n_alone = sum(not any(each.distance_mm(other) < 1 for other in slices) for each in reference)
    if n_alone and n_alone == len(reference) - len(slices) and n_alone % len(slices) == 0:
        warn(
            f"{len(reference)} slices have reference lines but {len(slices)} have imaging lines: "
            "they may be simultaneous slices, which are not separated",
            "aliasing",
            "severe",
        )


def _asymmetries(lines: Lines, numbers: np.ndarray, n_columns: int) -> np.ndarray:
    """Of the strongest lines, in the order of their steps."""
    numbers = numbers[np.argsort(lines.energy[numbers])[-N_LINES:]]
    numbers = numbers[np.lexsort(lines.places(numbers).T[::-1])]
    return asymmetries(lines.take(numbers, n_columns)[:, :32].numpy())
