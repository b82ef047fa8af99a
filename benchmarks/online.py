"""The memory of a real `lggs serve` process over many simulated scans. Linux only, as it reads /proc.

python -m benchmarks.online [--scans 200]
"""

import argparse
import datetime as dt
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.process import status
from lggs_core.geometry import Grid
from lggs_core.simulation.head import Head, axial_grid
from lggs_core.simulation.scanner import Protocol, acquire
from pipelines.inputs.mrd_file import open_scan
from pipelines.online.client import Timed, exchange, opening, timed_readouts
from pipelines.simulated_scan import write_scan


@dataclass(frozen=True)
class Running:
    port: int
    pid: int

    @property
    def n_files(self) -> int:
        return len(list(Path(f"/proc/{self.pid}/fd").iterdir()))


@dataclass(frozen=True)
class Timing:
    images_s: list[float]
    """From the last readout."""

    is_guided: bool


@contextmanager
def serving(store: Path, device: str) -> Iterator[Running]:
    options = ["--port", "0", "--pipeline", "lggs", "--store", str(store), "--device", device]
    command = [sys.executable, "-m", "lggs", "serve", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        try:
            port = next(found[1] for line in server.stderr if (found := re.search(r"on [\d.]+:(\d+)", line)))
            threading.Thread(target=server.stderr.read, daemon=True).start()
            yield Running(int(port), server.pid)
        finally:
            server.terminate()
            server.wait()


def simulate(path: Path, grid: Grid, n_coils: int, seed: int, is_3d: bool = False) -> Path:
    """Seed 0 is the fully sampled first visit; any other an 8× follow-up of the moved head."""
    head = Head(turn_deg=(0, 0, 4), shift_mm=(3, -4, 0)) if seed else Head()
    protocol = Protocol(acceleration=8 if seed else 1, n_coils=n_coils, is_3d=is_3d, seed=seed)
    date = dt.date(2026, 7 if seed else 1, 1)
    write_scan(path, acquire(head.sample(grid), protocol), grid, protocol, "P", date)
    return path


def send(server: Running, path: Path, seconds: float = 0, subject: str = "P") -> Timing:
    sent_at, arrivals, labels = [], [], set()

    def noting_the_end(readouts: Timed) -> Timed:
        yield from readouts
        sent_at.append(time.perf_counter())

    with open_scan(path) as scan:
        first = opening(scan, "lggs", {"subject": subject})
        readouts = noting_the_end(timed_readouts(scan, duration_s=seconds))
        for image in exchange(("127.0.0.1", server.port), first, readouts):
            arrivals.append(time.perf_counter())
            labels.add(image.meta["SequenceDescriptionAdditional"])
    (end,) = sent_at
    return Timing([t - end for t in arrivals], labels == {"LGGS_GUIDED"})


def memory(server: Running, folder: Path, n_scans: int) -> None:
    """A first visit and a follow-up for each of many subjects, so that every scan is stored."""
    visits = [simulate(folder / f"{seed}.h5", axial_grid(4, pixel_mm=1.7), 4, seed) for seed in (0, 1)]
    resident_mb, n_guided = [], 0
    for n in range(n_scans):
        n_guided += send(server, visits[n % 2], subject=f"P{n // 2 + 1}").is_guided
        time.sleep(0.1)  # the connection's thread ends just after its CLOSE
        resident_mb.append(status("VmRSS", server.pid) / 1000)
        if (n + 1) % max(1, n_scans // 10) == 0:
            n_threads = status("Threads", server.pid)
            print(f"{n + 1}: {resident_mb[-1]:.0f} MB, {n_threads} threads, {server.n_files} open files")
    warm = resident_mb[n_scans // 10 :]
    slope_kb = 1000 * np.polyfit(np.arange(len(warm)), warm, 1)[0]
    print(f"{n_guided} of {n_scans} guided; after the first tenth {slope_kb:+.0f} kB a scan")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=200)
    parser.add_argument("--device", default="cpu")
    chosen = parser.parse_args()
    with TemporaryDirectory() as name, serving(Path(name, "store"), chosen.device) as running:
        memory(running, Path(name), chosen.scans)
