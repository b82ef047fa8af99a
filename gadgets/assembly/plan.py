"""Deciding what goes where. A scan is checked whole here, so that no image precedes a refusal."""

from dataclasses import astuple, dataclass, replace

import numpy as np

from gadgets.assembly import flags, references, refusals
from gadgets.assembly.axes import Warn
from gadgets.assembly.gather import Placement
from gadgets.assembly.layout import STEP_1, STEP_2, Layout, find_layout
from gadgets.assembly.lines import Lines, groups
from gadgets.assembly.references import IMAGE_COUNTERS, Source
from gadgets.assembly.stacks import Slice, Stack, find_slices, find_stacks, grid_of, is_repeat
from gadgets.header import Header
from gadgets.items import Counters, Frame
from gadgets.report import Report
from lggs_core.errors import LggsError


@dataclass(frozen=True, eq=False, kw_only=True)
class PlannedVolume:
    own: Source
    reference: Source
    frame: Frame
    nominal_acceleration: float


def plan_volumes(lines: Lines, header: Header, warn: Warn) -> list[PlannedVolume]:
    """In the order of their counters."""
    is_imaging = flags.is_imaging(lines.heads)
    _check_signal(lines, np.flatnonzero(is_imaging), warn)
    is_separate = references.find_separate(lines, header, warn)
    numbers, separate = np.flatnonzero(~is_separate), np.flatnonzero(is_separate)
    layout = find_layout(lines, numbers, header, warn)
    references.check_field_of_view(lines, separate, layout, header)

    stacks = _stacks(lines, _inside_matrix(lines, numbers, layout, warn), is_imaging, layout, warn)
    own = {counters: Source(counters, _place(lines, stack, layout)) for counters, stack in stacks.items()}
    _check_completeness(lines, list(stacks.values()), is_imaging, layout, warn)

    reference_slices = {
        counters: find_slices(lines, members, layout, Report().warn)  # one that nobody reads
        for counters, members in _images(lines, separate).items()
    }
    families: dict[int, list[Counters]] = {}
    for counters in stacks:
        families.setdefault(counters.stack, []).append(counters)
    chosen: dict[Counters, Source] = {}
    for family in families.values():
        offered = _separate_sources(lines, reference_slices, family, stacks[family[0]], layout, warn)
        sources = references.choose_references([own[counters] for counters in family], offered, layout.is_3d)
        chosen.update(zip(family, sources, strict=True))
        if any(-1 in astuple(source.origin) for source in sources):
            warn(
                "coil maps come from the pooled lines of several volumes; a change between them leaves ghosts"
            )

    return [
        PlannedVolume(
            own=source,
            reference=chosen[counters],
            frame=_frame(lines, source, stacks[counters], layout),
            nominal_acceleration=_acceleration(source.placement, is_imaging, layout),
        )
        for counters, source in own.items()
    ]


def _check_signal(lines: Lines, imaging: np.ndarray, warn: Warn) -> None:
    if not len(imaging):
        raise LggsError("the scan has no imaging data: every line is flagged as calibration only (flag 20)")
    n_zero = np.count_nonzero(lines.energy[imaging] == 0)
    if n_zero == len(imaging):
        raise LggsError("the imaging data are all zero")
    if n_zero:
        warn(f"{n_zero} lines are exactly zero and count as measured; leave out lines that were not")
    for members in _images(lines, imaging).values():
        for each in groups(lines.counter("slice", members)):
            refusals.refuse_mixed_polarity(lines.heads[members[each]])
    refusals.refuse_decay(lines.strongest)

    steps = groups(lines.counter(STEP_1, imaging))
    if len(steps) == 1:
        raise LggsError(f"{STEP_1} never changes: this is spectroscopy, not Cartesian, or lacks its counters")
    strongest = np.array([imaging[step[lines.energy[imaging[step]].argmax()]] for step in steps])
    weakest = strongest[np.argsort(lines.energy[strongest])[: max(4, len(steps) // 8)]]
    n_columns = max(form.n_columns for form in lines.forms_of(weakest))
    refusals.refuse_radial(lines.energy[strongest], lines.take(weakest, n_columns))


def _images(lines: Lines, numbers: np.ndarray) -> dict[Counters, np.ndarray]:
    keys = [lines.counter(name, numbers) for name in IMAGE_COUNTERS]
    return {Counters(*(int(key[members[0]]) for key in keys)): numbers[members] for members in groups(*keys)}


def _inside_matrix(lines: Lines, numbers: np.ndarray, layout: Layout, warn: Warn) -> np.ndarray:
    inside = layout.phase.holds(lines.counter(STEP_1, numbers))
    inside &= layout.partition.holds(lines.counter(STEP_2, numbers))
    if not inside.all():
        warn(f"{np.count_nonzero(~inside)} lines lie outside the encoded matrix and are skipped")
    return numbers[inside]


def _stacks(
    lines: Lines, numbers: np.ndarray, is_imaging: np.ndarray, layout: Layout, warn: Warn
) -> dict[Counters, Stack]:
    """Volumes have the same stack number only if they show the same place, and so can share coil maps."""
    places: list[Stack] = []
    stacks = {}
    for counters, members in _images(lines, numbers).items():
        if not is_imaging[members].any():
            continue
        for stack in find_stacks(find_slices(lines, members, layout, warn), layout.is_3d, warn):
            number = next((n for n, place in enumerate(places) if is_repeat(stack, place)), len(places))
            if number == len(places):
                places.append(stack)
            stacks[replace(counters, stack=number)] = stack
    return {counters: stacks[counters] for counters in sorted(stacks)}


def _place(lines: Lines, stack: Stack, layout: Layout) -> Placement:
    numbers = np.concatenate([each.numbers for each in stack])
    z = np.repeat(np.arange(len(stack)), [len(each.numbers) for each in stack])
    return Placement(
        numbers,
        z + layout.partition.index(lines.counter(STEP_2, numbers)),
        layout.phase.index(lines.counter(STEP_1, numbers)),
        (layout.partition.size * len(stack), *layout.encoded.matrix[1:]),
    )


def _check_completeness(
    lines: Lines, stacks: list[Stack], is_imaging: np.ndarray, layout: Layout, warn: Warn
) -> None:
    slices = [each for stack in stacks for each in stack]
    n_lines = []
    for each in slices:
        numbers = each.numbers[is_imaging[each.numbers]]
        step_1, step_2, average = (lines.counter(name, numbers) for name in (STEP_1, STEP_2, "average"))
        places = step_1 << 16 | step_2
        n_lines.append(len(np.unique(places)))
        if len(np.unique(places << 16 | average)) <= len(numbers) / 2:
            warn("lines repeat under the same counters and are averaged; they may be unlabelled images")
    for stack in stacks:
        forms = lines.forms_of(np.concatenate([each.numbers for each in stack]))
        echoes = np.array([form.echo(layout.n_columns) for form in forms])
        if echoes.all(0).sum() < 0.9 * echoes.any(0).sum():
            warn("the lines of one image differ in length or center_sample; only what all measured is used")
    if min(n_lines) < max(n_lines) / 2:
        warn("some slices have under half the lines of others; the scan may have been cut short", "cut-short")
    limit, n_slices = layout.encoding.limits.get("slice"), len({each.counter for each in slices})
    if limit and n_slices < limit.maximum - limit.minimum + 1:
        warn(
            f"the header's encodingLimits give {limit.maximum - limit.minimum + 1} slices; {n_slices} arrived"
        )


def _separate_sources(
    lines: Lines,
    reference_slices: dict[Counters, list[Slice]],
    family: list[Counters],
    stack: Stack,
    layout: Layout,
    warn: Warn,
) -> dict[Counters, Source]:
    """For each volume of one stack, the separate lines with its own counters, or else the first."""
    sources = {}
    for counters, slices in reference_slices.items():
        origin = replace(counters, stack=family[0].stack)
        if placement := references.place_separate(lines, slices, stack, layout):
            sources[origin] = Source(origin, placement)
    if not sources:
        if reference_slices:
            warn("the separate reference lines lie at other positions than the slices, and are not used")
        return {}
    return {counters: sources.get(counters, sources[min(sources)]) for counters in family}


def _frame(lines: Lines, source: Source, stack: Stack, layout: Layout) -> Frame:
    return Frame(
        grid=grid_of(stack, layout.encoded),
        recon_grid=grid_of(stack, layout.recon),
        is_3d=layout.is_3d,
        slice_thickness_mm=layout.recon.fov_mm[0] / layout.recon.matrix[0],
        echo=lines.echo(source.placement.numbers, layout.n_columns),
        counters=source.origin,
        head=lines.heads[stack[len(stack) // 2].central_line].copy(),
    )


def _acceleration(placement: Placement, is_imaging: np.ndarray, layout: Layout) -> float:
    """Partial Fourier and reduced resolution do not count."""
    imaging = is_imaging[placement.numbers]
    z, y = placement.z[imaging], placement.y[imaging]
    if not layout.is_3d and len(gaps := np.unique(np.diff(np.unique(y)))) == 1:
        rate = float(gaps[0])  # exact, even where the rate does not divide the matrix
        if len(np.unique(y)) * len(np.unique(z)) == len(np.unique(z << 16 | y)):
            return rate
    n_planned = layout.phase.n_planned * (layout.partition.n_planned if layout.is_3d else placement.shape[0])
    return n_planned / max(1, len(np.unique(z << 16 | y)))
