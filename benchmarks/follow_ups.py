"""Error on real pairs of visits, with simulated k-space, for each way of giving the prior.

    python -m benchmarks.follow_ups PAIRS [--acceleration 8]

PAIRS holds a folder per pair, with axial visit1.nii.gz and visit2.nii.gz. `lggs evaluate` compares methods;
this adds what it cannot vary, a prior that has been through DICOM.
"""

import argparse
import datetime as dt
from pathlib import Path
from tempfile import TemporaryDirectory

from lggs_core import metrics
from lggs_core.simulation.scanner import Protocol, acquire
from pipelines.api import reconstruct
from pipelines.evaluation.image_pairs import find_pairs, read_visit
from pipelines.simulated_scan import write_scan
from prior_store.importing import import_images
from prior_store.store import PriorStore

N_SLICES = 6


def measure(pair: Path, acceleration: int, folder: Path) -> list[str]:
    before, now = read_visit(pair / "visit1.nii.gz"), read_visit(pair / "visit2.nii.gz", N_SLICES)
    for month, volume, rate in ((1, before, 1), (7, now, acceleration)):
        protocol = Protocol(acceleration=rate, seed=month)
        scan = acquire(volume, protocol)
        write_scan(folder / f"{month}.h5", scan, volume.grid, protocol, "P", dt.date(2026, month, 1))
    reconstruct(folder / "1.h5", folder / "series", output_format="dicom", store=folder / "raw")
    import_images(PriorStore(folder / "dicom"), folder / "series", None, None, lambda remark: None)

    truth = now.data.numpy()
    head = metrics.head_mask(truth)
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
    for pair in find_pairs(arguments.pairs):
        with TemporaryDirectory() as name:
            print("|", " | ".join(measure(pair, arguments.acceleration, Path(name))), "|", flush=True)
