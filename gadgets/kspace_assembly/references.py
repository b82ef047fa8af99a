"""Which lines a volume's coil maps come from."""

from dataclasses import dataclass, replace

import numpy as np

from gadgets.items import Counters
from gadgets.kspace_assembly import refusals
from gadgets.kspace_assembly.axes import Axis, Warn
from gadgets.kspace_assembly.gather import Placement
from gadgets.kspace_assembly.layout import Layout
from gadgets.kspace_assembly.lines import IMAGE_COUNTERS, STEP_1, STEP_2, Lines
from gadgets.kspace_assembly.stacks import Slice, Stack
from gadgets.scan import flags
from gadgets.scan.header import Header
from lggs_core.errors import LggsError
from lggs_core.fourier import centre

AMPLE_WIDTH = 16
"""A fully sampled centre of this many lines is not given up for a wider one from elsewhere."""

USABLE_WIDTH = 8
"""Only below this are the lines of several volumes pooled, since those may differ in contrast."""


@dataclass(frozen=True, eq=False)
class Source:
    origin: Counters
    placement: Placement


def find_separate(headers: np.ndarray, header: Header, warn: Warn) -> np.ndarray:
    """(line,), bool: the reference lines that are a scan of their own.

    Flagged lines join the imaging data only if they look like imaging lines and fill gaps between them.
    Lines of another contrast would corrupt the image, while leaving true ones out costs a little signal.
    """
    is_only = ~flags.is_imaging(headers)
    is_both = flags.has(headers, flags.CALIBRATION_AND_IMAGING)
    is_plain = ~is_only & ~is_both
    mode = header.encodings[headers["encoding_space_ref"][~is_only].min()].calibration_mode
    says_separate = mode in ("separate", "external")
    if is_both.any() and is_plain.any():
        both, plain = headers[is_both], headers[is_plain]
        if _differ_in_form(both, plain) or (says_separate and _repeat(both, plain)):
            warn(
                "lines flagged as calibration and imaging are a reference scan, and are used only as that",
                "calibration",
            )
            return ~is_plain
    only, imaging = headers[is_only], headers[~is_only]
    if not len(only) or _differ_in_form(only, imaging) or (says_separate and not is_both.any()):
        return is_only
    steps, imaging_steps = only["idx"][STEP_1], imaging["idx"][STEP_1]
    if steps.max() < imaging_steps.min() or steps.min() > imaging_steps.max() or _repeat(only, imaging):
        if mode == "embedded":
            warn(
                "the header's calibrationMode is embedded, but the reference lines are a block of their own",
                "calibration",
            )
        return is_only
    return np.zeros_like(is_only)


def check_field_of_view(
    lines: Lines, reference: np.ndarray, own_space: int, layout: Layout, header: Header
) -> None:
    """Reference lines may be shorter and fewer than imaging lines, but must be as far apart."""
    for space in np.setdiff1d(lines.headers["encoding_space_ref"][reference], own_space):
        theirs, ours = refusals.usable_encoding(header, int(space)), layout.encoding
        ratios = [
            theirs.encoded.fov_mm[0] / ours.encoded.fov_mm[0] if layout.is_3d else 1,
            theirs.encoded.fov_mm[1] / ours.encoded.fov_mm[1],
            min(theirs.encoded.fov_mm[2], theirs.recon.fov_mm[2])
            / min(ours.encoded.fov_mm[2], ours.recon.fov_mm[2]),
        ]
        if not np.allclose(ratios, 1, atol=0.02):
            raise LggsError(
                "the reference lines' encoding has another fieldOfView_mm than the imaging lines'"
            )


def place_separate(lines: Lines, slices: list[Slice], stack: Stack, layout: Layout) -> Placement | None:
    """The lines of the reference `slices` on the planes and matrix of `stack`, if they cover it."""
    placements = []
    for z, wanted in enumerate(stack):
        match = _matching(slices, wanted)
        if match is None:
            return None
        steps_1, steps_2 = lines.counter(STEP_1, match.numbers), lines.counter(STEP_2, match.numbers)
        phase, partition = _centred(layout.phase, steps_1), _centred(layout.partition, steps_2)
        inside = phase.holds(steps_1) & partition.holds(steps_2)
        shape = (layout.partition.size * len(stack), *layout.encoded.matrix[1:])
        z_indices, y_indices = z + partition.index(steps_2[inside]), phase.index(steps_1[inside])
        placements.append(Placement(match.numbers[inside], z_indices, y_indices, shape))
    return Placement.pooled(placements)


def choose_references(own: list[Source], separate: dict[Counters, Source], is_3d: bool) -> list[Source]:
    """The reference of each of `own`, which are the volumes of one stack in order.

    The widest fully sampled centre wins. Of equals: the volume's own, that of the first other volume,
    the separate lines, and last the lines of all volumes along one counter.
    """
    widths = {source: _width(source.placement.counts, is_3d) for source in (*own, *separate.values())}
    lender = max(own, key=widths.__getitem__)
    pools: dict[Counters, Source] = {}
    chosen = []
    for source in own:
        candidates = [source, lender]
        if source.origin in separate:
            candidates.append(separate[source.origin])
        if max(map(widths.__getitem__, candidates)) < USABLE_WIDTH:
            for name in IMAGE_COUNTERS:
                origin = replace(source.origin, **{name: -1})
                if origin not in pools:
                    members = [each.placement for each in own if replace(each.origin, **{name: -1}) == origin]
                    pools[origin] = Source(origin, Placement.pooled(members))
                    widths[pools[origin]] = _width(pools[origin].placement.counts, is_3d)
                candidates.append(pools[origin])
        chosen.append(max(candidates, key=widths.__getitem__))
    return chosen


def _differ_in_form(headers: np.ndarray, others: np.ndarray) -> bool:
    names = ("encoding_space_ref", "number_of_samples", "center_sample", "sample_time_us")
    return not all(np.isin(headers[name], others[name]).all() for name in names)


def _repeat(headers: np.ndarray, others: np.ndarray) -> bool:
    """Whether any of `headers` has the place of one of `others`."""
    counters = np.concatenate([headers["idx"], others["idx"]])
    table = np.stack([counters[name] for name in (STEP_1, STEP_2, "slice", *IMAGE_COUNTERS)], 1)
    places = np.unique(table, axis=0, return_inverse=True)[1]
    return bool(np.isin(places[: len(headers)], places[len(headers) :]).any())


def _width(counts: np.ndarray, is_3d: bool) -> int:
    """How many lines across the fully sampled centre is, up to an ample number."""
    n_z, n_y = counts.shape
    for width in range(AMPLE_WIDTH, 0, -1):
        if counts[centre(n_z, min(width, n_z) if is_3d else n_z), centre(n_y, min(width, n_y))].all():
            return width
    return 0


def _centred(axis: Axis, steps: np.ndarray) -> Axis:
    """Separate lines may be numbered from anywhere, so the middle of their block is the origin."""
    middle = int(steps.min() + steps.max() + 1) // 2
    return axis if axis.size > 1 and abs(middle - axis.centre) <= 1 else replace(axis, centre=middle)


def _matching(slices: list[Slice], wanted: Slice) -> Slice | None:
    """By place, since a reference scan may count its slices differently; by counter where it has none."""

    def shows_it(each: Slice) -> bool:
        has_place = each.is_oriented and wanted.is_oriented
        return each.is_near(wanted) if has_place else each.counter == wanted.counter

    def unlikeness(each: Slice) -> tuple[float, bool]:
        return round(each.distance_mm(wanted), 1), each.counter != wanted.counter

    return min(filter(shows_it, slices), key=unlikeness, default=None)
