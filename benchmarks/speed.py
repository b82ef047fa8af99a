"""Seconds for a simulated, guided 8× follow-up through each way in.

python -m benchmarks.speed [--device cuda]

The times include reading or sending the scan. The Python call and the server are warm; the command and
Gadgetron's external module start anew for each scan.
"""

import argparse
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.online import send, serving, simulate
from lggs_core.simulation.head import axial_grid
from pipelines.api import reconstruct
from pipelines.inputs.mrd_file import open_scan
from pipelines.loading.loader import SHIPPED
from pipelines.online.client import timed_readouts
from pipelines.online.wire import Id, encode, read_messages

SCANS = [  # a grid, the number of coils, and whether it is 3D
    (axial_grid(5, pixel_mm=1.7), 4, False),
    (axial_grid(36, pixel_mm=0.9), 20, False),
    (axial_grid(21, pixel_mm=0.973), 64, False),  # 181 lines: a prime
    (axial_grid(12, pixel_mm=0.41), 32, False),
    (axial_grid(45, 2, 2), 8, True),
    (axial_grid(160, 1, 1), 32, True),
]
LGGS = [sys.executable, "-m", "lggs"]


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def command(*arguments: object) -> str:
    return subprocess.check_output([*LGGS, *map(str, arguments)], text=True, stderr=subprocess.DEVNULL)


def as_gadgetron(path: Path, store: Path, device: str) -> None:
    """Start the external module, as Gadgetron does for every scan, and send it the file."""
    with socket.create_server(("127.0.0.1", 0)) as listener, open_scan(path) as scan:
        start = [
            sys.executable,
            "-m",
            "gadgetron",
            str(listener.getsockname()[1]),
            "pipelines.external",
            "run",
        ]
        environment = os.environ | {"LGGS_STORE": str(store), "LGGS_DEVICE": device}
        with subprocess.Popen(start, env=environment, stderr=subprocess.DEVNULL) as module:
            peer, _ = listener.accept()
            with peer, peer.makefile("rb") as stream, ThreadPoolExecutor(1) as pool:
                reply = pool.submit(list, read_messages(stream))
                peer.sendall(encode(Id.CONFIG_TEXT, SHIPPED["lggs"].read_bytes()))
                peer.sendall(encode(Id.HEADER, scan.header.xml))
                for _, message in timed_readouts(scan):
                    peer.sendall(message)
                peer.sendall(encode(Id.CLOSE))
                assert any(b"LGGS_GUIDED" in message.body for message in reply.result())
    assert module.returncode == 0


def time_ways_in(first: Path, second: Path, device: str) -> str:
    """The follow-up is stored each time, but never guides itself."""
    store = first.with_name("store")
    reconstruct(first, store=store, device=device)
    reconstruct(second, store=store, device=device)
    start = time.perf_counter()
    report = reconstruct(second, store=store, device=device).report
    times = {"Python call": time.perf_counter() - start}
    assert report.guided, report.summary()
    options = ["-o", second.with_suffix(".nii.gz"), "--store", store, "--device", device]
    times["command"] = timed(lambda: command("recon", second, *options))
    with serving(store, device) as server:
        times["server"] = timed(lambda: send(server, second))
    times["external"] = timed(lambda: as_gadgetron(second, store, device))
    steps = ", ".join(
        f"{step} {each:.2f}" for step, each in report.seconds.items() if each > 0.03 * times["Python call"]
    )
    return f"{', '.join(f'{way} {each:.2f} s' for way, each in times.items())} ({steps})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    with TemporaryDirectory() as name:
        for words in (["--help"], ["check", "lggs"], ["prior", "list", "--store", name]):
            seconds = median(timed(partial(command, *words)) for _ in range(5))
            print(f"lggs {' '.join(words[:2])}: {seconds:.2f} s")
    for grid, n_coils, is_3d in SCANS:
        with TemporaryDirectory() as name:
            visits = [simulate(Path(name, f"{seed}.h5"), grid, n_coils, seed, is_3d) for seed in (0, 1)]
            print(f"{2 + is_3d}D {grid.shape}, {n_coils} coils: {time_ways_in(*visits, device)}", flush=True)
