"""Error on real pairs of visits, with simulated k-space, for each way of giving the prior.

    python -m benchmarks.follow_ups PAIRS [--acceleration 8]

PAIRS holds a folder per pair, with axial visit1.nii.gz and visit2.nii.gz.
"""

import argparse
import datetime as dt
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from scipy import ndimage

from lggs_core import metrics
from lggs_core.fourier import resize
from lggs_core.geometry import Grid
from lggs_core.nifti import read_nifti
from lggs_core.normalisation import intensity_scale
from lggs_core.simulation.scanner import Protocol, acquire
from lggs_core.volume import Volume
from pipelines.api import reconstruct
from pipelines.simulated_scan import write_scan
from prior_store.importing import import_images
from prior_store.store import PriorStore
from prior_store.upright import upright

N_SLICES = 6


def read_visit(path: Path, n_slices: int | None = None) -> Volume:
    """Slices of about 3 mm, read out from front to back, with a margin around the head."""
    pixels, grid = upright(*read_nifti(path)[:2])
    merge = max(1, round(3 / grid.spacing_mm[0]))
    image = torch.from_numpy(pixels.copy()).mT.unfold(0, merge, merge).mean(-1)
    shape = (n_slices or len(image), *(n + 16 for n in image.shape[1:]))
    steps_mm = grid.steps_mm[[0, 2, 1]] * [[merge], [1], [1]]
    return Volume(
        resize(image / intensity_scale(image), shape), Grid.centred(shape, steps_mm, grid.centre_mm)
    )


def measure(pair: Path, acceleration: int, folder: Path) -> list[str]:
    before, now = read_visit(pair / "visit1.nii.gz"), read_visit(pair / "visit2.nii.gz", N_SLICES)
    for month, volume, rate in ((1, before, 1), (7, now, acceleration)):
        protocol = Protocol(acceleration=rate, seed=month)
        scan = acquire(volume, protocol)
        write_scan(folder / f"{month}.h5", scan, volume.grid, protocol, "P", dt.date(2026, month, 1))
    reconstruct(folder / "1.h5", folder / "series", output_format="dicom", store=folder / "raw")
    import_images(PriorStore(folder / "dicom"), folder / "series", None, None, lambda remark: None)

    truth = now.data.numpy()
    head = ndimage.binary_fill_holes(truth > 0.2, np.ones((1, 3, 3)))
    cells = []
    for store, method in (("none", "rigid"), ("raw", "voxel-grids"), ("raw", "rigid"), ("dicom", "rigid")):
        result = reconstruct(folder / "7.h5", store=folder / store, settings={"registration.method": method})
        (image,) = result.images
        error = metrics.nrmse(metrics.fit_scale(image.pixels, truth, head), truth, head)
        cells.append(f"{error:.2%}" + " (refused)" * (store != "none" and not result.report.guided))
    return [pair.name, f"{image.provenance.effective_acceleration:.1f}×", *cells]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--acceleration", type=int, default=8)
    arguments = parser.parse_args()
    print("| Pair | Effective | Unguided | Whole-voxel shift | Rigid | Rigid, prior from DICOM |")
    for pair in sorted(path.parent for path in arguments.pairs.glob("*/visit1.nii.gz")):
        with TemporaryDirectory() as name:
            print("|", " | ".join(measure(pair, arguments.acceleration, Path(name))), "|", flush=True)
