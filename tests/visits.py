"""Small simulated visits of the generated head."""

import datetime as dt
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import torch

from lggs_core import metrics
from lggs_core.simulation.head import Head, axial_grid
from lggs_core.simulation.scanner import Protocol, acquire
from lggs_core.volume import Volume
from pipelines.simulated_scan import write_scan

MOVED = {"turn_deg": (1.5, -1, 4), "shift_mm": (3, -4, 0.5)}


@dataclass(frozen=True)
class Visit:
    path: Path
    head: Head
    truth: Volume

    def error(self, pixels, region=...):
        truth = self.truth.data.numpy()
        tissue, chosen = truth > 0.05, np.zeros(truth.shape, bool)
        chosen[region] = True
        return metrics.nrmse(metrics.fit_scale(pixels, truth, tissue), truth, tissue & chosen)

    def lesion_contrast(self, pixels):
        truth, distance = self.truth.data.numpy(), self.head.distance_to_lesion_mm(self.truth.grid).numpy()
        pixels = metrics.fit_scale(pixels, truth, truth > 0.05)
        return metrics.contrast_kept(pixels, truth, distance < 3, abs(distance - 6) < 1)


def visit(path, month, head=None, grid=None, subject="P1", **protocol):
    head, protocol = head or Head(), Protocol(**{"n_coils": 8, "seed": month} | protocol)
    truth = head.sample(grid or axial_grid(4, pixel_mm=1.3))
    write_scan(path, acquire(truth, protocol), truth.grid, protocol, subject, dt.date(2026, month, 1))
    return Visit(path, head, truth)


def with_separate_reference(scan, path, reference_image, **protocol):
    """`scan` again, but its reference lines are a scan of their own that shows `reference_image`."""
    protocol, grid = Protocol(**{"n_coils": 8, "seed": 7} | protocol), scan.truth.grid
    imaging, reference = (acquire(volume, protocol) for volume in (scan.truth, Volume(reference_image, grid)))
    nothing, records = torch.zeros_like(imaging.imaging), []
    for part in (reference._replace(imaging=nothing), imaging._replace(reference=nothing)):
        write_scan(path, part, grid, protocol, "P1", dt.date(2026, 7, 1))
        with h5py.File(path) as file:
            records.append(file["dataset/data"][len(part.noise) * bool(records) :])
    with h5py.File(path, "a") as file:
        mode = b"<parallelImaging><calibrationMode>separate</calibrationMode></parallelImaging></encoding>"
        file["dataset/xml"][0] = file["dataset/xml"][0].replace(b"</encoding>", mode)
        del file["dataset/data"]
        file["dataset/data"] = np.concatenate(records, dtype=records[0].dtype)
    return Visit(path, scan.head, scan.truth)
