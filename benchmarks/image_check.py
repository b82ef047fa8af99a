"""Both error rates of `ImageCheck`, on good, fully sampled raw files that are undersampled after the fact.

python -m benchmarks.image_check SCAN... [--rates 1 2 4 8 16] [--faults] [--store DIR]

With --faults each scan is also spoiled in several ways, and its image is compared with the unspoiled one.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from gadgets.items import Measurement
from gadgets.scan.context import Context
from lggs_core import metrics
from lggs_core.kspace import KSpace
from pipelines.api import Result, reconstruct
from pipelines.loading.loader import load_pipeline

Fault = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Takes k-space (slice, coil, line, column), the lines' steps from the centre, and their cycles per mm."""


def shots_moved(mm: float, data: Tensor, line: Tensor, frequency: Tensor) -> Tensor:
    """Of seven interleaved shots, two lie to one side and two to the other."""
    return data * torch.exp(2j * torch.pi * frequency * mm * torch.tensor([0, 0, 1, 1, -1, -1, 0])[line % 7])


FAULTS: dict[str, Fault] = {
    "shots moved 1 mm": partial(shots_moved, 1),
    "shots moved 2 mm": partial(shots_moved, 2),
    "moved 3 mm once": lambda data, line, frequency: data * torch.exp(6j * torch.pi * frequency * (line > 5)),
    "alternate lines turned 0.4 rad": lambda data, line, frequency: data * torch.exp(0.4j * (line % 2)),
    "one line 5 times too strong": lambda data, line, frequency: data * (1 + 4 * (line == 16)),
    "two slices at once": lambda data, line, frequency: data + data.roll(1, 0) * (-1) ** (line % 2),
}


def spoiled(fault: Fault, items: Iterable[object], context: Context) -> Iterator[object]:
    for item in items:
        if isinstance(item, Measurement):
            n = item.kspace.mask.shape[1]
            line = torch.arange(n)[:, None] - n // 2
            data = fault(item.kspace.dense(), line, line / (n * item.geometry.grid.spacing_mm[1]))
            kspace = KSpace.from_dense(data, item.kspace.mask)
            item = replace(item, kspace=kspace, reference=replace(item.reference, kspace=kspace))
        yield item


def replay(scan: Path, rate: int, store: Path, fault: Fault | None = None) -> Result:
    chain = load_pipeline("lggs", {"undersampling.acceleration": rate, "motion.correct": fault is None})
    del chain["archive"]
    whitening, assembly, *rest = chain.items()
    spoiling = [("(fault)", partial(spoiled, fault))] if fault else []
    return reconstruct(scan, pipeline=dict([whitening, assembly, *spoiling, *rest]), store=store)


def change(result: Result, good: Result) -> float:
    image, truth = result.images[0].pixels, good.images[0].pixels
    head = metrics.head_mask(truth)
    return metrics.nrmse(metrics.fit_scale(image, truth, head), truth, head)


def main(scans: list[Path], rates: list[int], faults: dict[str, Fault], store: Path) -> None:
    alarms, spoilt = [], defaultdict(list)
    for scan in scans:
        for rate in rates:
            good = replay(scan, rate, store)
            alarms.append(good.report.is_suspect)
            said = [each.sentence for each in good.report.findings if each.kind in ("misfit", "aliasing")]
            print(
                f"{scan.stem} at {rate}×, guided {good.report.guided}: {good.report.is_suspect=} {said}",
                flush=True,
            )
            for name, fault in faults.items():
                bad = replay(scan, rate, store, fault)
                spoilt[name].append((bad.report.is_suspect, change(bad, good)))
    print(f"{sum(alarms)} of {len(alarms)} good scans are suspect")
    for name, outcomes in spoilt.items():
        missed = ", ".join(f"{error:.0%}" for is_found, error in outcomes if not is_found) or "none"
        n_found, median = sum(each[0] for each in outcomes), np.median([each[1] for each in outcomes])
        print(f"{name}: {n_found} of {len(outcomes)} found; median change {median:.0%}; missed {missed}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path, nargs="+")
    parser.add_argument("--rates", type=int, nargs="+", default=[1, 2, 4, 8, 16])
    parser.add_argument("--faults", action="store_true", help="2D scans of two slices or more")
    parser.add_argument("--store", type=Path, help="with the subjects' priors; it is not written to")
    chosen = parser.parse_args()
    with TemporaryDirectory() as empty:
        main(chosen.scans, chosen.rates, FAULTS if chosen.faults else {}, chosen.store or Path(empty))
