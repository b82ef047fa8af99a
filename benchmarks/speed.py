"""Seconds for a simulated guided follow-up through the Python call, and for the networks alone.

python -m benchmarks.speed [--device cuda]
"""

import argparse
import datetime as dt
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from lggs_core.batches import map_planes
from lggs_core.device import pick_device
from lggs_core.network.config import PRESETS
from lggs_core.network.guide import Guide
from lggs_core.network.model import Network
from lggs_core.network.weights import GUIDED, UNGUIDED, load_weights
from lggs_core.sense import SenseOperator
from lggs_core.simulation.head import Head, axial_grid
from lggs_core.simulation.scanner import Protocol, acquire
from pipelines.api import reconstruct
from pipelines.simulated_scan import write_scan


def time_chain(n_slices: int, pixel_mm: float, n_coils: int, device: str) -> None:
    grid = axial_grid(n_slices, pixel_mm=pixel_mm)
    with TemporaryDirectory() as name:
        scan = Path(name, "scan.h5")
        for month, rate, head in ((1, 1, Head()), (7, 8, Head(turn_deg=(0, 0, 4), shift_mm=(3, -4, 0)))):
            protocol = Protocol(acceleration=rate, n_coils=n_coils, seed=month)
            write_scan(
                scan, acquire(head.sample(grid), protocol), grid, protocol, "P", dt.date(2026, month, 1)
            )
            for _ in range(1 + (rate > 1)):  # the second run is warm
                start = time.perf_counter()
                report = reconstruct(scan, store=Path(name, "store"), device=device).report
                seconds = time.perf_counter() - start
    steps = ", ".join(f"{step} {each:.2f}" for step, each in report.seconds.items() if each > 0.03 * seconds)
    print(f"{grid.shape}, {n_coils} coils, guided {report.guided}: {seconds:.2f} s ({steps})")


def time_network(name: str, network: Network, device: torch.device) -> None:
    """256×256, 12 coils, random data."""
    n_planes = 32 if device.type == "cuda" else torch.get_num_threads()
    network.to(device)

    def work(planes: slice) -> None:
        n = planes.stop - planes.start
        maps = torch.randn(n, 1, 12, 256, 256, dtype=torch.cfloat, device=device)
        mask = (torch.arange(256, device=device) % 4 == 0)[:, None].expand(n, -1, -1)
        slices = maps[:, 0, : network.config.n_guides]
        guide = Guide(slices, slices != 0) if network.config.n_guides else None
        operator = SenseOperator(maps / maps.norm(dim=2, keepdim=True), mask)
        network(maps[:, :, 0], operator, torch.full((n,), 0.02, device=device), guide).cpu()

    for _ in range(2):
        start = time.perf_counter()
        map_planes(work, (n_planes, 256, 256), device)
    print(f"{name}: {1000 * (time.perf_counter() - start) / n_planes:.1f} ms a slice")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    time_network("shipped guided", load_weights(GUIDED).network, pick_device(device))
    time_network("shipped unguided", load_weights(UNGUIDED).network, pick_device(device))
    time_network("paper size, untrained", Network(PRESETS["paper"]), pick_device(device))
    time_chain(5, 1.7, 4, device)
    time_chain(36, 0.9, 20, device)
