"""Accuracy and speed of registration.

    python -m benchmarks.registration accuracy BRAINS   simulated follow-ups with known motions
    python -m benchmarks.registration speed BRAINS
    python -m benchmarks.registration pairs PAIRS       how near a real first visit comes to the second

BRAINS is a folder of NIfTI volumes. PAIRS holds folders with visit1.nii.gz and visit2.nii.gz. Follow-ups are
rendered by trilinear interpolation, which shares nothing with the resampling under test.

`accuracy` moves each head rigidly by up to 15° and 30 mm, against a whole prior in 3 mm axial slices. `pairs`
gives the NRMSE in the head between the moved first visit and the second. That includes both visits' noise and
all real change, so smoothing lowers it: trilinear interpolation comes slightly nearer than `resample`.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional as F

from lggs_core.fourier import hann, low_pass
from lggs_core.geometry import Grid
from lggs_core.registration import match_score, register, register_voxel_grids, resample
from lggs_core.volume import LowResImage, Volume

AXIAL = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
"""Slice, phase and read directions: phase encoding runs from left to right."""

SAGITTAL = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1]])
NOISE = 0.02


@dataclass(frozen=True)
class Protocol:
    shape: tuple[int, int, int]
    spacing_mm: tuple[float, float, float] = (3, 1, 1)
    n_acs: int = 24
    is_3d: bool = False
    sagittal: bool = False

    def grid(self, centre_mm: np.ndarray) -> Grid:
        directions = SAGITTAL if self.sagittal else AXIAL
        return Grid.centred(self.shape, directions * np.array(self.spacing_mm)[:, None], centre_mm)


HEAD = Protocol((48, 208, 256))
SLAB = Protocol((12, 208, 256))
SLICE = Protocol((1, 208, 256))
HEAD_3D = Protocol((176, 256, 256), (1, 1, 1), is_3d=True, sagittal=True)
PROTOCOLS = {
    "whole head": HEAD,
    "12 slices": SLAB,
    "12 slices, 12 ACS lines": Protocol(SLAB.shape, n_acs=12),
    "12 sagittal slices": Protocol((12, 256, 256), sagittal=True),
    "one slice": SLICE,
    "3D": Protocol((112, 144, 144), (1.6, 1.6, 1.6), is_3d=True, sagittal=True),
}


def load(path: Path) -> Volume:
    """A NIfTI volume, about one in tissue."""
    nifti = nib.squeeze_image(nib.load(path))
    data = torch.from_numpy(nifti.get_fdata(dtype=np.float32).T.copy())
    sparse = data[::2, ::3, ::3]
    return Volume(data / sparse[sparse > sparse.mean()].median(), Grid.from_nifti(nifti.shape, nifti.affine))


def ventricles_mm(head: Volume) -> np.ndarray:
    """Roughly where they lie: 65 mm below the top of the head."""
    tissue_mm = head.grid.position_mm(3 * (head.data[::3, ::3, ::3] > 0.5).nonzero().numpy())
    top_mm = np.percentile(tissue_mm[:, 2], 99.9)
    return np.array([*tissue_mm[tissue_mm[:, 2] > top_mm - 80, :2].mean(0), top_mm - 65])


def motion(rng: np.random.Generator, centre_mm: np.ndarray, max_deg: float, max_mm: float) -> np.ndarray:
    """(4, 4): a turn about a random axis and a shift, each of uniform size, that end at `centre_mm`."""
    axis, direction = (v / np.linalg.norm(v) for v in rng.standard_normal((2, 3)))
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_rotvec(axis * rng.uniform(0, max_deg), degrees=True).as_matrix()
    transform[:3, 3] = centre_mm - transform[:3, :3] @ (centre_mm + direction * rng.uniform(0, max_mm))
    return transform


def smooth_field(rng: np.random.Generator, shape: tuple[int, ...], n_knots: int) -> Tensor:
    """(z, y, x): of about unit size, varying over 1 / `n_knots` of the field of view."""
    knots = torch.from_numpy(rng.standard_normal((1, min(n_knots, shape[0] // 8 + 1), n_knots, n_knots)))
    planes = F.interpolate(knots.float(), shape[1:], mode="bicubic", align_corners=True)
    return F.interpolate(planes[None], shape, mode="trilinear", align_corners=True)[0, 0]


def gradient_distortion(rng: np.random.Generator, grid: Grid) -> Tensor:
    """(z, y, x, 3): the millimetres by which some scanner's correction displaces an image, in 3D or in plane.

    Each coil has the third and fifth solid harmonic that its symmetry allows, of up to 4 mm and 0.6 mm at
    100 mm from an isocentre that lies near the grid's centre.
    """
    points_mm = grid.position_mm(np.moveaxis(np.indices(grid.shape), 0, -1))
    arms = torch.from_numpy((points_mm - grid.centre_mm + rng.uniform(-25, 25, 3)) / 100).float()
    zz, rr = arms[..., 2] ** 2, arms[..., :2].square().sum(-1)
    third = [zz - rr / 4] * 2 + [zz - 1.5 * rr]
    fifth = [zz**2 - 1.5 * zz * rr + rr**2 / 8] * 2 + [zz**2 - 5 * zz * rr + 15 / 8 * rr**2]
    peaks = (0.344, 0.344, 1), (0.16, 0.16, 1)
    sizes = torch.from_numpy(np.stack([rng.uniform(-4, -1, 3), rng.uniform(-0.6, 0.6, 3)]) / peaks).float()
    warp_mm = arms * (sizes[0] * torch.stack(third, -1) + sizes[1] * torch.stack(fifth, -1))
    normal = torch.from_numpy(grid.directions[0]).float()
    return warp_mm - int(rng.integers(2)) * (warp_mm @ normal)[..., None] * normal


def render(head: Volume, grid: Grid, transform: np.ndarray, warp_mm: Tensor | None = None) -> Tensor:
    """(z, y, x): `head` on `grid`, averaged across each slice and displaced by `warp_mm` (z, y, x, 3)."""
    to_unit = np.diag(2 / np.array(head.grid.shape)) @ (np.linalg.inv(head.grid.affine) @ transform)[:3]
    to_unit[:, 3] += 1 / np.array(head.grid.shape) - 1
    dz, dy, dx, start = torch.from_numpy(to_unit @ grid.affine).float().flip(0).T
    z, y, x = (torch.arange(n)[:, None] for n in grid.shape)
    points = (start + z * dz)[:, None, None] + (y * dy)[:, None] + x * dx
    if warp_mm is not None:
        points += warp_mm @ torch.from_numpy(to_unit[:, :3]).float().flip(0).T
    n_layers = max(1, round(grid.spacing_mm[0] / max(1, head.grid.spacing_mm[0])))
    layers = (
        F.grid_sample(head.data[None, None], (points + depth * dz)[None], align_corners=False)[0, 0]
        for depth in (np.arange(n_layers) + 0.5) / n_layers - 0.5
    )
    return sum(layers, torch.zeros(())) / n_layers


def with_lesions(image: Tensor, grid: Grid, rng: np.random.Generator, n_lesions: int) -> Tensor:
    """Bright and dark balls, 5 to 20 mm across, in tissue."""
    image, tissue = image.clone(), 2 * (image[::2, ::2, ::2] > 0.7).nonzero()
    for centre in tissue[rng.integers(len(tissue), size=n_lesions)] if len(tissue) else ():
        z, y, x = ((torch.arange(grid.shape[i]) - centre[i]) * grid.spacing_mm[i] for i in range(3))
        ball = z[:, None, None] ** 2 + y[:, None] ** 2 + x**2 < rng.uniform(2.5, 10) ** 2
        image[ball] *= rng.choice([0.6, 1.4])
    return image


def acquired(image: Tensor, grid: Grid, rng: np.random.Generator, noise_std: float = NOISE) -> Volume:
    """A complex image with its own coil shading, phase, noise and scale."""
    gain = torch.polar((0.2 * smooth_field(rng, grid.shape, 3)).exp(), 0.5 * smooth_field(rng, grid.shape, 4))
    noise = torch.from_numpy(rng.standard_normal((*grid.shape, 2), np.float32)) * noise_std / 2**0.5
    return Volume((image * gain + torch.view_as_complex(noise)) * 10 ** rng.uniform(-4, 4), grid)


def low_res(scan: Volume, n_acs: int, is_3d: bool = False) -> LowResImage:
    nz, ny, nx = scan.grid.shape
    window = hann(nz, n_acs) if is_3d else torch.ones(nz), hann(ny, n_acs), torch.ones(nx)
    band = low_pass(scan.data, tuple((weights > 0).float() for weights in window))
    return LowResImage(Volume(low_pass(band.abs(), window).abs(), scan.grid), window)


def earlier_visit(
    head: Volume, protocol: Protocol, rng: np.random.Generator, unwarped: bool = False
) -> Volume:
    grid = protocol.grid(ventricles_mm(head))
    warp_mm = gradient_distortion(rng, grid) if unwarped else None
    return acquired(render(head, grid, np.eye(4), warp_mm), grid, rng)


def errors(head: Volume, prior: Volume, protocol: Protocol, rng: np.random.Generator) -> tuple[float, float]:
    """Degrees, and millimetres at the scan's centre, by which a motion of up to 15° and 30 mm is missed."""
    centre_mm = ventricles_mm(head) + rng.uniform(-10, 10, 3)
    truth = motion(rng, centre_mm, max_deg=15, max_mm=30)
    grid = protocol.grid(np.linalg.solve(truth, [*centre_mm, 1])[:3])
    scan = acquired(with_lesions(render(head, grid, truth), grid, rng, 4), grid, rng)
    found = register(prior, low_res(scan, protocol.n_acs, protocol.is_3d), deformable=False).transform
    turn = Rotation.from_matrix(found[:3, :3] @ truth[:3, :3].T)
    return np.degrees(turn.magnitude()), float(np.linalg.norm((found - truth) @ [*grid.centre_mm, 1]))


def accuracy(paths: list[Path]) -> None:
    rng = np.random.default_rng(0)
    found: dict[str, list[tuple[float, float]]] = {name: [] for name in PROTOCOLS}
    for path in paths:
        head = load(path)
        prior = earlier_visit(head, HEAD, rng)
        for name, protocol in PROTOCOLS.items():
            found[name].append(errors(head, prior, protocol, rng))
    print("| Scan | Median | 90th percentile | Off by over 2° or 2 mm |\n|---|---|---|---|")
    for name, rows in found.items():
        median, high = ("{:.2f}°, {:.2f} mm".format(*np.percentile(rows, q, axis=0)) for q in (50, 90))
        print(f"| {name} | {median} | {high} | {(np.max(rows, axis=1) > 2).sum()} of {len(rows)} |")


def pairs(folder: Path) -> None:
    """The moved first visit's error against the second, within the head and after the best scaling."""
    print("| Pair | Rotation | Voxel grids | Rigid, trilinear | Rigid, `resample` |\n|---|---|---|---|---|")
    for pair in sorted(folder.iterdir()):
        prior, later = load(pair / "visit1.nii.gz"), load(pair / "visit2.nii.gz")
        scan = low_res(later, n_acs=24)
        rigid = register(prior, scan, deformable=False)
        shifted, in_shifted = resample(prior, later.grid, register_voxel_grids(prior, scan).transform)
        moved, in_moved = resample(prior, later.grid, rigid.transform)
        head = in_shifted & in_moved & (later.data > 0.25)
        cosines = (
            F.cosine_similarity(guide[head].double(), later.data[head].double(), dim=0)
            for guide in (shifted, render(prior, later.grid, rigid.transform), moved)
        )
        nrmse = " | ".join(f"{(1 - cosine**2).sqrt():.1%}" for cosine in cosines)
        print(f"| {pair.name} | {rigid.rotation_deg:.1f}° | {nrmse} |")


def seconds(function: Callable[..., object], *arguments: object) -> str:
    """The best of three runs, by the clock and in processor time."""
    runs = []
    for _ in range(3):
        start = np.array([time.perf_counter(), time.process_time()])
        function(*arguments)
        runs.append([time.perf_counter(), time.process_time()] - start)
    return "{:.2f} s ({:.2f} s)".format(*np.min(runs, axis=0))


def speed(path: Path) -> None:
    rng, head = np.random.default_rng(0), load(path)
    print(f"Clock time (processor time), {torch.get_num_threads()} threads")
    print("| Both visits | `register` | `match_score` | `resample` |\n|---|---|---|---|")
    for protocol in (HEAD, HEAD_3D):
        prior = earlier_visit(head, protocol, rng)
        grid, truth = prior.grid, motion(rng, prior.grid.centre_mm, max_deg=8, max_mm=10)
        scan = low_res(acquired(render(head, grid, truth), grid, rng), protocol.n_acs, protocol.is_3d)
        alignment = register(prior, scan)
        times = (
            seconds(register, prior, scan),
            seconds(match_score, prior, scan, alignment),
            seconds(resample, prior, grid, alignment.transform, alignment.deformation),
        )
        print(f"| {'×'.join(map(str, grid.shape))} | {' | '.join(times)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=("accuracy", "speed", "pairs"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, help="use only every n-th volume")
    args = parser.parse_args()
    paths = sorted(args.folder.glob("*.nii*"))[:: args.every]
    if args.measure == "pairs":
        pairs(args.folder)
    elif args.measure == "speed":
        speed(paths[0])
    else:
        accuracy(paths)


if __name__ == "__main__":
    main()
