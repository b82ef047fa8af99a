"""Real, fully sampled k-space, undersampled after the fact: the pipeline against plain SENSE and BART.

python -m benchmarks.real_kspace FOLDER [--pair EARLIER.h5 LATER.h5]

FOLDER holds .npz files whose `kspace` is (slice, coil, ky, kx). Errors are against the root sum of squares
of the full data, noise included. Each rival gets the setting that this reference shows to be its best:
SENSE one of four dampings, and BART one of four weights, with one or two sets of maps. The rates are 2×, 3×
and 4×, with 24 ACS lines, or 12 on a small matrix. --pair also scores the guided network.
"""

import argparse
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

import numpy as np
import torch

from benchmarks import bart
from gadgets.finishing import finish, provenance_of
from gadgets.items import Centred, Reconstruction
from gadgets.scan.context import Context
from lggs_core import metrics
from lggs_core.fourier import ifft
from lggs_core.geometry import Grid
from lggs_core.inference import Solution
from lggs_core.sampling import acs_mask, regular_mask
from lggs_core.sense import merge_sets, solve
from lggs_core.simulation.scanner import Acquisition, Protocol
from pipelines.api import reconstruct
from pipelines.loading.loader import load_pipeline
from pipelines.simulated_scan import write_scan

BART_WEIGHTS, DAMPINGS = (0.0003, 0.001, 0.003, 0.01), (0.0001, 0.001, 0.01, 0.03)


@dataclass(frozen=True)
class Sense:
    takes: ClassVar[tuple[type, ...]] = (Centred,)
    gives: ClassVar[tuple[type, ...]] = (Reconstruction,)

    damping: float

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        for item in items:
            if isinstance(item, Centred) and item.batch.planes.start == 0:
                yield from self._solve(item)

    def _solve(self, item: Centred) -> Iterator[Reconstruction]:
        problem, measurement = item.problem, item.measurement
        images = problem.encoding.map(
            lambda planes, e: Solution(merge_sets(solve(problem.adjoint(planes, e), e, 30, self.damping)))
        )
        provenance = provenance_of(measurement, "SENSE")
        return finish(images, measurement, provenance, item.low_res.volume.data, is_completed=False)


def error(image: np.ndarray, reference: np.ndarray) -> float:
    head = metrics.head_mask(reference)
    return metrics.nrmse(metrics.fit_scale(image, reference, head), reference, head)


def errors(
    scan: Path, reference: np.ndarray, rate: int, n_acs: int, store: Path | None = None
) -> dict[str, float]:
    """With a `store`, also of the guided network."""
    settings = {"undersampling.acceleration": rate, "undersampling.acs_lines": n_acs}
    chain = load_pipeline("unguided", settings)
    with TemporaryDirectory() as empty:
        run = partial(reconstruct, scan, subject="P", store=store or empty)
        senses = (run(pipeline=chain | {"network": Sense(damping)}) for damping in DAMPINGS)
        found = {
            "SENSE": min(error(each.images[0].pixels, reference) for each in senses),
            "unguided": error(run(pipeline=chain).images[0].pixels, reference),
        }
        if store and (result := run(settings=settings)).report.guided:
            found["guided"] = error(result.images[0].pixels, reference)
    return found


def of_slices(path: Path, folder: Path) -> Iterator[tuple[int, dict[str, float]]]:
    kspace, scan = torch.from_numpy(np.load(path)["kspace"]), folder / "scan.h5"
    n_slices, n_coils, *shape = kspace.shape
    reference, n_acs = ifft(kspace).norm(dim=1).numpy(), 24 if shape[0] > 100 else 12
    lines, no_noise = torch.ones(n_slices, shape[0], dtype=torch.bool), kspace[:0, :, 0]
    grid = Grid.centred(reference.shape, np.diag([3, 1, 1])[:, ::-1])
    full = Acquisition(kspace.transpose(0, 1), lines, ~lines, no_noise)
    write_scan(scan, full, grid, Protocol(n_coils=n_coils), None, None)
    for rate in (2, 3, 4):
        found = errors(scan, reference, rate, n_acs)
        if rate == 4:
            data = (
                kspace
                / kspace.abs().max()
                * (regular_mask(shape, rate, False) | acs_mask(shape, n_acs, False))
            )
            sets = [bart.ecalib(data, n_sets) for n_sets in (1, 2)]
            images = (bart.pics(data, maps, weight) for maps in sets for weight in BART_WEIGHTS)
            found["BART"] = min(error(image.abs().numpy(), reference) for image in images)
        yield rate, found


def of_pair(earlier: Path, later: Path, folder: Path) -> Iterator[tuple[int, dict[str, float]]]:
    """The reference is the later scan's fully sampled image."""
    reconstruct(earlier, subject="P", store=folder / "store")
    reference = reconstruct(later, store=folder / "other").images[0].pixels
    for rate in (2, 3, 4):
        yield rate, errors(later, reference, rate, 24, folder / "store")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pair", type=Path, nargs=2, help="two fully sampled ISMRMRD scans of one object")
    chosen = parser.parse_args()
    with TemporaryDirectory() as name:
        cases = {path.stem: of_slices(path, Path(name)) for path in sorted(chosen.folder.glob("*.npz"))}
        cases |= {chosen.pair[1].stem: of_pair(*chosen.pair, Path(name))} if chosen.pair else {}
        for case, rates in cases.items():
            for rate, found in rates:
                print(
                    f"{case}, {rate}×: {', '.join(f'{n} {each:.2%}' for n, each in found.items())}",
                    flush=True,
                )
