"""Small simulated visits of the generated head."""

import datetime as dt
from dataclasses import dataclass
from pathlib import Path

import numpy as np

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
