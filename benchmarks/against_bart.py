"""A whole head at 8× by lggs and by BART: the command, a warm server, and the coil maps alone.

python -m benchmarks.against_bart PAIR

PAIR is a folder with visit1.nii.gz and visit2.nii.gz, whose k-space is simulated.
"""

import argparse
import datetime as dt
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

import numpy as np

from benchmarks import bart
from benchmarks.online import send, serving
from benchmarks.speed import command, timed
from gadgets.items import Encoded
from gadgets.scan.context import Context
from lggs_core import metrics
from lggs_core.espirit import upsample_maps
from lggs_core.simulation.scanner import Protocol, acquire
from pipelines.api import reconstruct
from pipelines.evaluation.image_pairs import read_visit
from pipelines.loading.loader import load_pipeline
from pipelines.simulated_scan import write_scan

SCAN_SECONDS = 20


@dataclass
class BartsMaps:
    """Run BART on the k-space that passes, and hand its maps on instead of ours."""

    takes: ClassVar[tuple[type, ...]] = (Encoded,)
    gives: ClassVar[tuple[type, ...]] = (Encoded,)

    seconds: dict[str, float] = field(default_factory=dict)
    image: np.ndarray | None = None

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        for item in items:
            yield self._exchanged(item) if isinstance(item, Encoded) else item

    def _exchanged(self, encoded: Encoded) -> Encoded:
        kspace, start = encoded.measurement.kspace.dense(), time.perf_counter()
        maps = bart.ecalib(kspace)
        self.seconds["ecalib"] = time.perf_counter() - start
        self.image = bart.pics(kspace, maps, 0.001).abs().numpy()
        self.seconds["all"] = time.perf_counter() - start
        # The network expects our phase, and maps in the air too, where BART has none.
        ours = upsample_maps(encoded.maps[:, :1], kspace.shape[2:])
        turned = maps * (maps.conj() * ours).sum(2, keepdim=True).sgn()
        return replace(encoded, maps=turned.where(maps.any(2, keepdim=True), ours))


def compare(pair: Path, folder: Path) -> None:
    before, now = (read_visit(pair / f"visit{n}.nii.gz") for n in (1, 2))
    scan, store, truth = folder / "scan.h5", folder / "store", now.data.numpy()
    head = metrics.head_mask(truth)

    def error(image: np.ndarray) -> str:
        return f"{metrics.nrmse(metrics.fit_scale(image, truth, head), truth, head):.2%}"

    for month, volume, rate in ((1, before, 1), (7, now, 8)):
        protocol = Protocol(acceleration=rate, seed=month)
        write_scan(scan, acquire(volume, protocol), volume.grid, protocol, "P", dt.date(2026, month, 1))
        ours = reconstruct(scan, store=store, device="cpu")
    assert ours.report.guided
    exact = reconstruct(scan, store=store, device="cpu", settings={"network.precision": "float32"})
    whole = timed(
        lambda: command("recon", scan, "-o", folder / "o.nii.gz", "--store", store, "--device", "cpu")
    )
    with serving(store, "cpu") as server:
        first, *_, last = send(server, scan, SCAN_SECONDS).images_s

    theirs, chain = BartsMaps(), list(load_pipeline("lggs").items())
    chain.insert([name for name, _ in chain].index("maps") + 1, ("bart", theirs))
    with_theirs = reconstruct(scan, pipeline=dict(chain), store=store, device="cpu")
    slow, ecalib, maps = theirs.seconds["all"], theirs.seconds["ecalib"], ours.report.seconds["maps"]
    print(f"{truth.shape}. BART: {slow:.1f} s at {error(theirs.image)}")
    print(f"The command: {whole:.1f} s at {error(ours.images[0].pixels)}, {slow / whole:.1f}×")
    print(f"In float32: {error(exact.images[0].pixels)}")
    print(
        f"After the last readout: first image {first:.2f} s, last {last:.1f} s, 1/{slow / last:.1f} of BART's"
    )
    print(f"Maps: {maps:.2f} s, ecalib {ecalib:.1f} s, {ecalib / maps:.0f}×")
    print(f"With ecalib's maps: {error(with_theirs.images[0].pixels)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pair", type=Path)
    with TemporaryDirectory() as name:
        compare(parser.parse_args().pair, Path(name))
