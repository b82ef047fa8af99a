"""Error and time of motion correction, on a real pair of visits with simulated k-space and motion.

    python -m benchmarks.motion PAIR [--cases NAME...] [--mm 2] [--slices 4] [--figure docs/motion.png]

The head is resampled by splines among coils that stay in place, so the simulation shares nothing with the
correction. Each case is reconstructed still, and moved with and without correction.
"""

import argparse
import datetime as dt
import time
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import torch
from matplotlib.figure import Figure
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks.real_kspace import error
from lggs_core.simulation.scanner import Protocol, acquire
from lggs_core.volume import Volume
from pipelines.api import reconstruct
from pipelines.evaluation.image_pairs import read_visit
from pipelines.loading.loader import load_pipeline
from pipelines.simulated_scan import write_scan

LINES_PER_SHOT = 8
N_SHOTS_3D = 24


@dataclass(frozen=True)
class Case:
    acceleration: int = 8
    is_3d: bool = False
    is_interleaved: bool = True
    """Each shot spans k-space, as in turbo spin echo. Otherwise the lines come in order, without pauses."""

    n_poses: int = 3
    leaves_plane: bool = False
    """Whether the last shot of a 2D scan also lies that far along the slice direction."""

    has_prior: bool = True


CASES = {
    "shots": Case(),
    "no-prior": Case(has_prior=False),
    "drift": Case(n_poses=6),
    "through-plane": Case(leaves_plane=True),
    "in-order": Case(is_interleaved=False),
    "in-order-no-prior": Case(is_interleaved=False, has_prior=False),
    "in-order-3x": Case(acceleration=3, is_interleaved=False),
    "in-order-1x": Case(acceleration=1, is_interleaved=False),
    "1x": Case(acceleration=1),
    "3d": Case(is_3d=True),
}


def moved(volume: Volume, shift_mm: np.ndarray, turn_deg: np.ndarray) -> Volume:
    """Shifted along and turned about (z, y, x)."""
    spacing, centre = volume.grid.spacing_mm, np.array(volume.grid.shape) // 2
    back = Rotation.from_rotvec(turn_deg, degrees=True).as_matrix().T * spacing / spacing[:, None]
    offset = centre - back @ (centre + shift_mm / spacing)
    data = ndimage.affine_transform(volume.data.numpy(), back, offset, order=5, mode="nearest")
    return Volume(torch.from_numpy(data), volume.grid)


def write_moved_scan(path: Path, truth: Volume, protocol: Protocol, case: Case, mm: float) -> np.ndarray:
    """The head moves by `mm` and as many degrees, from `truth` at the centre line. Gives its poses."""
    scan, rng = acquire(truth, protocol), np.random.default_rng(protocol.seed)
    measured = (scan.imaging | scan.reference).numpy()
    rank = measured.T.cumsum().reshape(measured.T.shape).T - 1 if case.is_3d else measured.cumsum(1) - 1
    n_shots = N_SHOTS_3D if case.is_3d else -(-(rank.max() + 1) // LINES_PER_SHOT)
    shot, echo = (rank % n_shots, rank // n_shots) if case.is_interleaved else (rank, 0)
    pose = case.n_poses * shot // (shot.max() + 1)

    poses = rng.normal(size=(case.n_poses, 2, 3)) * (1 if case.is_3d else np.array([[0, 1, 1], [1, 0, 0]]))
    poses *= mm / np.linalg.norm(poses, axis=2, keepdims=True)
    poses[pose[len(pose) // 2, pose.shape[1] // 2]] = 0
    parts = [(pose == n, each) for n, each in enumerate(poses)]
    if case.leaves_plane:
        parts.append((shot == shot.max(), poses[-1] + [[mm, 0, 0], [0, 0, 0]]))
    for lines, each in parts:
        if each.any():
            scan.kspace[:, lines] = acquire(moved(truth, *each), protocol).kspace[:, lines]

    write_scan(path, scan, truth.grid, protocol, "P1", dt.date(2026, 7, 1))
    ticks = 1 + (800 * shot + 4 * echo if case.is_interleaved else 40 * shot)
    with h5py.File(path, "a") as file:
        records = file["dataset/data"][:]
        records["head"]["acquisition_time_stamp"][len(scan.noise) :] = ticks.T[measured.T]
        file["dataset/data"][:] = records
    return poses


def measure(pair: Path, case: Case, mm: float, n_slices: int, folder: Path) -> dict[str, np.ndarray]:
    """Prints a row, and gives the images."""
    slab = (None, 0) if case.is_3d else (n_slices, 3)
    truth, protocol = read_visit(pair / "visit2.nii.gz", *slab), Protocol(is_3d=case.is_3d, seed=1)
    store = folder / f"store-{case.is_3d}-{case.has_prior}"
    if case.has_prior and not store.exists():
        before = read_visit(pair / "visit1.nii.gz", slab[0] and slab[0] + 12, slab[1])
        write_scan(
            folder / "1.h5", acquire(before, protocol), before.grid, protocol, "P1", dt.date(2026, 1, 1)
        )
        reconstruct(folder / "1.h5", store=store)
    images, protocol = {}, replace(protocol, acceleration=case.acceleration, seed=7)
    for name, size in (("Still", 0), ("Moved", mm), ("Corrected", mm)):
        if name != "Corrected":
            write_moved_scan(folder / "2.h5", truth, protocol, case, size)
        chain = load_pipeline("lggs", {"motion.correct": name != "Moved"})
        del chain["archive"]  # or the next case would be guided by this one
        start = time.perf_counter()
        result = reconstruct(folder / "2.h5", store=store, pipeline=chain)
        seconds, report, images[name] = time.perf_counter() - start, result.report, result.images[0].pixels
        marks = ", suspect" * report.is_suspect + ", guided" * report.guided
        print(
            f" {error(images[name], truth.data.numpy()):.1%} in {seconds:.0f} s{marks} |", end="", flush=True
        )
    print("", "; ".join(report.warnings), "|")
    return images


def draw(images: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure((7.5, 3.3), facecolor="black")
    for axes, name in zip(figure.subplots(1, 3), ("Moved", "Corrected", "Still"), strict=True):
        image = images[name][len(images[name]) // 2].T
        axes.imshow(image, cmap="gray", vmin=0, vmax=2 * np.median(image[image > image.mean()]))
        axes.set_title(name, color="white")
        axes.axis("off")
    figure.subplots_adjust(0, 0, 1, 0.9, 0)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pair", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=[name for name in CASES if name != "3d"])
    parser.add_argument("--mm", type=float, default=2)
    parser.add_argument("--slices", type=int, default=4)
    parser.add_argument("--figure", type=Path, help="of the last case")
    chosen = parser.parse_args()
    print("| Case | Still | Moved | Corrected | Warnings |")
    with TemporaryDirectory() as scratch:
        for name in chosen.cases:
            print(f"| {name} |", end="")
            images = measure(chosen.pair, CASES[name], chosen.mm, chosen.slices, Path(scratch))
    if chosen.figure:
        draw(images, chosen.figure)
