"""Whether a simulated cohort gives the same pixels however it is run. Exits non-zero if not.

python -m benchmarks.cohort [--subjects 20]
"""

import argparse
import csv
import datetime as dt
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import nibabel as nib
import numpy as np
import psutil
from distributed import Client, LocalCluster

from lggs_core.simulation.head import Head, axial_grid
from lggs_core.simulation.scanner import Protocol, acquire
from pipelines.simulated_scan import write_scan


def write_visit(
    path: Path,
    person: int,
    month: int,
    subject: str | None = None,
    date: dt.date | None = None,
    seed: int = 0,
) -> None:
    """A tiny scan, fully sampled in the first month only."""
    truth = Head(seed=person, turn_deg=(0, 0, month)).sample(axial_grid(3, pixel_mm=2.6))
    protocol = Protocol(
        acceleration=1 if month == 1 else 4, acs_lines=16, n_coils=4, seed=1000 * seed + 10 * person + month
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_scan(path, acquire(truth, protocol), truth.grid, protocol, subject, date)


def write_cohort(folder: Path, n_subjects: int) -> Path:
    """Three visits each and two corrupt files, in a shuffled manifest that alone knows subjects and dates."""
    rows = []
    for person in range(1, n_subjects + 1):
        for month in (1, 2, 3):
            write_visit(folder / f"{person}/{month}/scan.h5", person, month)
            rows.append(f"{person}/{month}/scan.h5,{person:03},2026-{month:02}-01")
    whole = (folder / "1/1/scan.h5").read_bytes()
    (folder / "truncated.h5").write_bytes(whole[: len(whole) // 2])
    (folder / "random.h5").write_bytes(random.Random(0).randbytes(4096))
    rows += ["truncated.h5,001,2026-01-15", "random.h5,002,2025-12-01"]
    random.Random(0).shuffle(rows)
    (folder / "cohort.csv").write_text("\n".join(["path,subject,date", *rows]))
    return folder / "cohort.csv"


def pixels_in(folder: Path) -> dict[str, bytes]:
    return {file.name: np.asarray(nib.load(file).dataobj).tobytes() for file in folder.glob("*.nii.gz")}


def summary_in(folder: Path) -> list[dict[str, str]]:
    with (folder / "lggs-summary.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@contextmanager
def two_workers() -> Iterator[LocalCluster]:
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        silence_logs=50,
    ) as cluster:
        yield cluster


def _kill_a_busy_worker(cluster: LocalCluster) -> None:
    with Client(cluster) as client:
        address = next(address for address, tasks in client.processing().items() if tasks)
    psutil.Process(
        next(each.pid for each in cluster.workers.values() if each.worker_address == address)
    ).kill()


def _recon(manifest: Path, name: str, *options: str, midway: Callable[[], None] | None = None) -> Path:
    out, n_scans = manifest.parent / name, len(manifest.read_text().splitlines()) - 1
    command = [sys.executable, "-m", "lggs", "recon", manifest, "-o", out, "--store", out / "store"]
    with subprocess.Popen([*command, *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        while midway and run.poll() is None and len(list(out.glob("*.nii.gz"))) < n_scans // 2:
            time.sleep(0.05)
        if midway:
            midway()
    rows = summary_in(out)
    print(
        f"{name}: exit status {run.returncode}, {dict(Counter(row['status'] for row in rows))}, "
        f"{sum(row['method'] == 'LGGS' for row in rows)} guided, "
        f"{len(list(out.glob('store/subjects/*/*.safetensors')))} exams",
        flush=True,
    )
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=20)
    n_subjects = parser.parse_args().subjects
    with tempfile.TemporaryDirectory() as folder:
        manifest = write_cohort(Path(folder), n_subjects)
        serial = pixels_in(_recon(manifest, "serial", "--jobs", "1"))
        others = [_recon(manifest, "two jobs", "--jobs", "2")]
        with two_workers() as cluster:
            options = "--scheduler", cluster.scheduler_address
            others.append(_recon(manifest, "cluster", *options))
            others.append(_recon(manifest, "killed", *options, midway=lambda: _kill_a_busy_worker(cluster)))
        others.append(_recon(manifest, "killed"))  # a rerun, here instead of on the cluster
        n_same = [len(pixels_in(out).items() & serial.items()) for out in others]
    print(f"Of {3 * n_subjects} images, bit for bit as in the serial run: {n_same}")
    sys.exit(set(n_same) != {3 * n_subjects})


if __name__ == "__main__":
    main()
