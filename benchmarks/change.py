"""What the change series shows on real pairs of visits, with simulated k-space at 8×.

    python -m benchmarks.change PAIRS [--figure docs/change.png]

PAIRS is a pair's folder, or holds several. Each gets new 5 mm lesions of ±40% in six slices, whose voxels are
ranked against the other deep tissue by the size of the change. A pair named oasis* is a rescan, so every spot
in its whole head is false. ms12_T1w has a real new spot, which the figure shows.
"""

import argparse
import datetime as dt
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage, stats

from benchmarks.figure import CREDIT, RATE, SPOT, WHITE, save
from gadgets.items import Image
from lggs_core import metrics
from lggs_core.geometry import Grid
from lggs_core.nifti import read_nifti
from lggs_core.simulation.lesions import CONTRAST, DEPTH_MM, place_lesions
from lggs_core.simulation.scanner import Protocol, acquire
from lggs_core.volume import Volume
from pipelines.api import reconstruct
from pipelines.evaluation.image_pairs import find_pairs, read_visit
from pipelines.loading.loader import load_pipeline
from pipelines.simulated_scan import write_scan
from prior_store.labels import CHANGE_WINDOW
from prior_store.upright import side, upright

N_SLICES = 6
SPOT_MM3 = 14
"""The least volume of a spot: that of a 3 mm ball."""

LEVELS = CONTRAST / 2, CONTRAST / 4
RIM_MM = 5
"""The rescans were skull-stripped one by one, so their surfaces differ."""


def scanned(volume: Volume, folder: Path, month: int, rate: int) -> list[Image]:
    """The image, and if it is guided its prior and change."""
    protocol, path = Protocol(acceleration=rate, seed=month), folder / "scan.h5"
    write_scan(path, acquire(volume, protocol), volume.grid, protocol, "P", dt.date(2026, month, 1))
    chain = load_pipeline(settings={"change.series": True})
    if rate > 1:  # only the first visit may guide
        del chain["archive"]
    return reconstruct(path, store=folder / "store", pipeline=chain).images


def auc(change: np.ndarray, lesions: np.ndarray, deep: np.ndarray) -> float:
    """The chance that a lesion's voxel shows a larger change than another voxel of `deep` tissue."""
    inside, outside = abs(change[lesions]), abs(change[deep & ~lesions])
    return stats.mannwhitneyu(inside, outside).statistic / (inside.size * outside.size)


def n_spots(change: np.ndarray, grid: Grid, level: float) -> int:
    """Connected regions of either sign whose change exceeds `level`."""
    sizes = (np.bincount(ndimage.label(sign * change > level)[0].ravel())[1:] for sign in (1, -1))
    return sum(int((each * grid.spacing_mm.prod() >= SPOT_MM3).sum()) for each in sizes)


def standing(change: np.ndarray, grid: Grid, spot_mm: np.ndarray, deep: np.ndarray) -> str:
    """How a bright spot compares with the `deep` tissue more than 6 mm from it."""
    distance = np.linalg.norm(grid.position_mm(np.moveaxis(np.indices(grid.shape), 0, -1)) - spot_mm, axis=-1)
    peak, others = change[distance < 3].max(), abs(change) * (deep & (distance > 6))
    return (
        f"the real spot peaks at {peak:+.0%}, {peak / metrics.rms(others, deep):.0f} times the deep tissue's "
        f"RMS; {ndimage.label(others > peak)[1]} places there exceed it"
    )


def deep_tissue(volume: Volume) -> np.ndarray:
    """Where `place_lesions` may put one."""
    image, pixel_mm = volume.data.numpy(), volume.grid.spacing_mm[1:]
    depth = np.stack([ndimage.distance_transform_edt(head, pixel_mm) for head in metrics.head_mask(image)])
    is_ordinary = abs(image / metrics.tissue_level(image) - 1) < 0.4
    return (depth > DEPTH_MM) & ndimage.minimum_filter(is_ordinary, (1, 5, 5))


def measure(pair: Path, folder: Path, figure: Path | None) -> list[str]:
    second, is_rescan = pair / "visit2.nii.gz", pair.name.startswith("oasis")
    scanned(read_visit(pair / "visit1.nii.gz", None if is_rescan else 4 * N_SLICES), folder, 1, 1)
    slab, whole = read_visit(second, N_SLICES), read_visit(second)
    lesions = place_lesions(slab.data.numpy(), slab.grid, (5,), seed=0)
    *_, change = scanned(Volume(slab.data * (1 + lesions.change), slab.grid), folder, 7, RATE)
    signed = change.pixels * lesions.change.sign().numpy()
    peaks = ndimage.maximum(signed, lesions.labels, np.arange(len(lesions.each)) + 1)
    found = [
        f"AUC {auc(change.pixels, lesions.labels > 0, deep_tissue(slab)):.3f}",
        f"{(peaks > LEVELS[0]).sum()} of {len(peaks)} lesions pass {LEVELS[0]:.0%} with their sign",
    ]
    if is_rescan:
        *_, change = scanned(whole, folder, 7, RATE)
        head = np.pad(metrics.head_mask(whole.data.numpy()), 1)
        is_inner = ndimage.distance_transform_edt(head, whole.grid.spacing_mm)[1:-1, 1:-1, 1:-1] > RIM_MM
        for level in LEVELS:
            n_all, n_inner = (n_spots(change.pixels * mask, whole.grid, level) for mask in (1, is_inner))
            found.append(f"{n_all} false spots over {level:.0%}, {n_inner} below the outer {RIM_MM} mm")
    if pair.name == "ms12_T1w":
        spot_mm = read_nifti(second)[1].position_mm(SPOT)
        first = round(np.linalg.solve(whole.grid.affine, [*spot_mm, 1])[0]) - N_SLICES // 2
        slab = Volume(whole.data[first : first + N_SLICES], whole.grid.slices(first, N_SLICES))
        images = scanned(slab, folder, 7, RATE)
        found.append(standing(images[2].pixels, slab.grid, spot_mm, deep_tissue(slab)))
        if figure:
            save(draw(images, spot_mm), figure)
    return found


def draw(images: list[Image], spot_mm: np.ndarray) -> Figure:
    (now, grid), (prior, _), (change, _) = (upright(image.pixels, image.grid) for image in images)
    z, y, x, _ = np.rint(np.linalg.solve(grid.affine, [*spot_mm, 1])).astype(int)
    grey = 0, WHITE * metrics.tissue_level(now)
    panels = {
        "prior": (prior, grey),
        f"image, {RATE}×": (now, grey),
        f"change, ±{CHANGE_WINDOW:.0%}": (change, (-CHANGE_WINDOW, CHANGE_WINDOW)),
    }
    _, rows, columns = metrics.head_mask(now).nonzero()
    figure = Figure(figsize=(7, 3.6), dpi=120, facecolor="black")
    figure.subplots_adjust(left=0.01, right=0.99, top=0.91, bottom=0.11, wspace=0.03)
    for axes, (title, (volume, window)) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.imshow(volume[z], "gray", clim=window)
        axes.axis((columns.min() - 4, columns.max() + 4, rows.max() + 4, rows.min() - 4))
        axes.set_axis_off()
        axes.set_title(title, color="white")
        axes.annotate(
            "", (x + 3, y + 3), (x + 22, y + 22), arrowprops={"arrowstyle": "->", "color": "orange"}
        )
    figure.axes[0].annotate(side(-grid.directions[2]), (0.02, 0.03), xycoords="axes fraction", color="white")
    notice = "Simulated k-space. The change is a subtraction image, and no diagnosis."
    figure.supxlabel(f"{notice}\n{CREDIT}", color="0.8", size=8)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--figure", type=Path)
    arguments = parser.parse_args()
    for pair in find_pairs(arguments.pairs):
        with TemporaryDirectory() as name:
            print(f"{pair.name}:", "; ".join(measure(pair, Path(name), arguments.figure)), flush=True)
