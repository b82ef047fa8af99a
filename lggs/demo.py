"""Two simulated visits of a generated head, sent through the default pipeline and shown in one figure."""

import datetime as dt
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from gadgets.scan.context import Progress
from lggs_core import metrics
from lggs_core.errors import LggsError
from lggs_core.fourier import ifft
from lggs_core.registration import resample
from lggs_core.simulation.head import Head, axial_grid
from lggs_core.simulation.scanner import Protocol, acquire
from lggs_core.volume import Volume
from pipelines.api import reconstruct
from pipelines.evaluation.pictures import Column, draw_comparison
from pipelines.simulated_scan import write_scan

LESION_MM = 6
FOLLOW_UP = Protocol(acceleration=8, seed=2)


@dataclass(frozen=True)
class Score:
    nrmse: float
    ssim: float
    lesion_contrast: float

    def __str__(self) -> str:
        return f"NRMSE {self.nrmse:.1%}, SSIM {self.ssim:.3f}, lesion contrast {self.lesion_contrast:.0%}"


def run_demo(folder: Path, device: str, progress: Progress) -> dict[str, Score]:
    """Write visit1.h5, visit2.h5 and demo.png into `folder`, and score the three reconstructions."""
    before = Head().sample(axial_grid(16))
    head = Head(lesion_mm=LESION_MM, turn_deg=(2, -1.5, 4), shift_mm=(3, -4, 0.5))
    now = head.sample(axial_grid(8))
    follow_up = acquire(now, FOLLOW_UP)
    first, second = folder / "visit1.h5", folder / "visit2.h5"
    write_scan(first, acquire(before, Protocol(seed=1)), before.grid, Protocol(), "P1", dt.date(2026, 1, 12))
    write_scan(second, follow_up, now.grid, FOLLOW_UP, "P1", dt.date(2026, 7, 13))

    with TemporaryDirectory() as store:
        (prior,) = reconstruct(first, store=store, device=device, progress=progress).images
        settings = {"LggsReconstruction.unguided_series": True}
        guided, *others = reconstruct(
            second, store=store, settings=settings, device=device, progress=progress
        ).images
    if guided.provenance.prior is None:
        raise LggsError(f"the demo's follow-up was not guided: {guided.provenance.unguided_because}")
    transform = np.array(guided.provenance.prior.transform)
    images = {
        "Prior, registered": resample(
            Volume(torch.from_numpy(prior.pixels), prior.grid), now.grid, transform
        )[0].numpy(),
        "Zero-filled": ifft(follow_up.kspace).abs().norm(dim=0).numpy(),
        "Unguided": others[0].pixels,
        "LGGS": guided.pixels,
    }
    truth, distance = now.data.numpy(), head.distance_to_lesion_mm(now.grid).numpy()
    tissue, lesion, surround = truth > 0.05, distance < LESION_MM / 2, abs(distance - LESION_MM) < 1
    images = {name: metrics.fit_scale(image, truth, tissue) for name, image in images.items()}
    scores = {
        name: Score(
            metrics.nrmse(image, truth, tissue),
            metrics.ssim(image, truth, tissue),
            metrics.contrast_kept(image, truth, lesion, surround),
        )
        for name, image in list(images.items())[1:]
    }
    title = (
        f"Simulated follow-up of a generated head with a new {LESION_MM} mm lesion: "
        f"{FOLLOW_UP.acceleration}× nominal, {guided.provenance.effective_acceleration:.1f}× effective"
    )
    columns = [
        Column(
            name, image, image, str(scores[name]).replace(", lesion", "\nlesion") if name in scores else None
        )
        for name, image in ({"Truth": truth} | images).items()
    ]
    at = tuple(map(int, np.unravel_index(distance.argmin(), distance.shape)))
    draw_comparison(folder / "demo.png", title, columns, now.grid, at, "Around the lesion")
    return scores
