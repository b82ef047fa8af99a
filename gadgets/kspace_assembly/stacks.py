"""Slices and slabs in the patient, and the regular grids that they form."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from gadgets.kspace_assembly.axes import Warn
from gadgets.kspace_assembly.layout import Layout
from gadgets.kspace_assembly.lines import STEP_1, STEP_2, Lines
from gadgets.scan.header import Space
from lggs_core.errors import LggsError
from lggs_core.geometry import Grid

DIRECTIONS = ("slice_dir", "phase_dir", "read_dir")
SAME_PLACE_MM = 0.1
SAME_DIRECTION = 1e-3
NEAR_MM = 5.0
NEAR_DIRECTION = 0.05


@dataclass(frozen=True, eq=False, kw_only=True)
class Slice:
    """A slice of a 2D scan or a slab of a 3D scan."""

    counter: int
    numbers: np.ndarray
    """Its lines."""

    central_line: int
    position_mm: np.ndarray
    directions: np.ndarray
    """(3, 3): slice, phase and read. They may be left-handed."""

    is_oriented: bool
    """False where the scan gives no directions, so that they are assumed."""

    @property
    def height_mm(self) -> float:
        return float(self.position_mm @ self.directions[0])

    def distance_mm(self, other: "Slice") -> float:
        return float(np.linalg.norm(self.position_mm - other.position_mm))

    def is_near(self, other: "Slice") -> bool:
        """Near enough for the coils to look the same."""
        turn = abs(self.directions - other.directions).max()
        return bool(self.distance_mm(other) <= NEAR_MM and turn <= NEAR_DIRECTION)


Stack = list[Slice]
"""Parallel and evenly spaced, in the order of the grid's z axis."""


def find_slices(lines: Lines, numbers: np.ndarray, layout: Layout, warn: Warn) -> list[Slice]:
    """The slices of lines that share all other counters."""
    slices = [_slice(lines, each, layout, warn) for each in lines.split(numbers, "slice")]
    if any(each.is_oriented for each in slices):
        return slices
    warn(
        "the scan gives no directions: it is taken as axial, and its left and right are unknown",
        "geometry",
        "severe",
    )
    if len(slices) > 1 and all(_is_same_place(slices[0], each) for each in slices):
        warn(
            "the scan gives no slice positions: slices are stacked by their counter, without gaps",
            "geometry",
            "severe",
        )
        step = layout.recon.fov_mm[0] * slices[0].directions[0]
        middle = slices[len(slices) // 2].counter
        return [
            replace(each, position_mm=each.position_mm + (each.counter - middle) * step) for each in slices
        ]
    return slices


def find_stacks(slices: list[Slice], is_3d: bool, warn: Warn) -> list[Stack]:
    columns: list[list[Slice]] = []
    for each in slices:
        column = next((column for column in columns if _is_in_line(column[0], each)), None)
        if column is None:
            columns.append([each])
        else:
            column.append(each)
    stacks: list[Stack] = []
    for column in columns:
        column.sort(key=lambda each: each.height_mm)
        if any(_is_same_place(*pair) for pair in pairwise(column)):
            warn(
                "several slices have the same position, so each is a volume of its own", "geometry", "severe"
            )
        stacks += [[slab] for slab in column] if is_3d else _even_runs(column)
    return stacks


def is_repeat(stack: Stack, other: Stack) -> bool:
    return len(stack) == len(other) and all(
        one.counter == two.counter and one.is_near(two) for one, two in zip(stack, other, strict=True)
    )


def grid_of(stack: Stack, space: Space) -> Grid:
    steps_mm = stack[0].directions * np.divide(space.fov_mm, space.matrix)[:, None]
    if len(stack) > 1:
        steps_mm[0] = stack[0].directions[0] * (stack[-1].height_mm - stack[0].height_mm) / (len(stack) - 1)
    shape = (space.matrix[0] * len(stack), *space.matrix[1:])
    return Grid.centred(shape, steps_mm, stack[len(stack) // 2].position_mm)


def _slice(lines: Lines, numbers: np.ndarray, layout: Layout, warn: Warn) -> Slice:
    step_1, step_2, average = (lines.counter(name, numbers) for name in (STEP_1, STEP_2, "average"))
    distance = np.hypot(step_1 - layout.phase.centre, step_2 - layout.partition.centre)
    central = np.lexsort((lines.headers["scan_counter"][numbers], step_2, step_1, average, distance))[0]
    geometry = np.stack([lines.headers[name][numbers] for name in ("position", *DIRECTIONS)], 1).astype(float)
    if not np.isfinite(geometry).all():
        raise LggsError("the position or a direction of a readout is NaN or Inf")
    change = abs(geometry - geometry[central])
    if change[:, 0].max() > SAME_PLACE_MM or change[:, 1:].max() > SAME_DIRECTION:
        if len(np.unique(np.stack([step_1, step_2, average]), axis=1).T) < 0.75 * len(numbers):
            raise LggsError("lines with the same slice counter repeat at another position or direction")
        warn(
            "position or direction changes within a slice; those at the centre of k-space are used",
            "geometry",
        )
    position, directions = geometry[central, 0], geometry[central, 1:]
    return Slice(
        counter=int(lines.counter("slice", numbers[:1])[0]),
        numbers=numbers,
        central_line=int(numbers[central]),
        position_mm=position,
        directions=_checked(directions, layout.is_3d) if directions.any() else np.eye(3)[::-1],
        is_oriented=bool(directions.any()),
    )


def _checked(directions: np.ndarray, is_3d: bool) -> np.ndarray:
    if not is_3d and not directions[0].any():  # its sign cannot matter: slices are sorted along it
        directions = np.stack([np.cross(directions[2], directions[1]), *directions[1:]])
    if not np.allclose(directions @ directions.T, np.eye(3), atol=0.02):
        raise LggsError("read_dir, phase_dir and slice_dir are not perpendicular unit vectors")
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def _is_same_place(one: Slice, other: Slice) -> bool:
    return one.distance_mm(other) < SAME_PLACE_MM


def _is_in_line(one: Slice, other: Slice) -> bool:
    """Whether `other` is `one` moved along its normal."""
    offset = other.position_mm - one.position_mm
    sideways_mm = abs(one.directions[1:] @ offset).max()
    is_parallel = abs(one.directions - other.directions).max() < SAME_DIRECTION
    return bool(is_parallel and sideways_mm < SAME_PLACE_MM + SAME_DIRECTION * np.linalg.norm(offset))


def _even_runs(column: list[Slice]) -> list[Stack]:
    """Sorted slices split into the longest evenly spaced run, and likewise on either side of it."""
    gaps = np.diff([each.height_mm for each in column])
    runs = []
    for start, gap in enumerate(gaps):
        if gap >= SAME_PLACE_MM:
            n_gaps = np.cumprod(abs(gaps[start:] - gap) < SAME_PLACE_MM).sum()
            runs.append((-n_gaps, round(gap, 1), start, start + n_gaps + 1))
    if not runs:
        return [[each] for each in column]
    *_, start, stop = min(runs)
    return [*_even_runs(column[:start]), column[start:stop], *_even_runs(column[stop:])]
