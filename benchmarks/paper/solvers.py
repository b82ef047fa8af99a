"""Gadgets that put the compared methods at the end of the product's chain."""

import os
import subprocess
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from gadgets.context import Context
from gadgets.finishing import finish, unguided_provenance
from gadgets.items import Calibrated, Centred, Guided, Reconstruction
from lggs_core.inference import Prior, run_networks
from lggs_core.network.model import Network


@dataclass(frozen=True)
class Learned:
    """Any trained networks, on a 2D scan. The unguided one serves where the prior does not reach."""

    takes: ClassVar[tuple[type, ...]] = (Centred,)
    gives: ClassVar[tuple[type, ...]] = (Reconstruction,)

    network: Network
    unguided: Network

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        for item in items:
            if isinstance(item, Centred):
                guided = item.source if isinstance(item.source, Guided) else None
                encoded = guided.encoded if guided else item.source
                guidance = guided and (self.network, Prior(guided.guide, guided.valid))
                images = (each.image for each in run_networks(item.problem, self.unguided, guidance))
                provenance = unguided_provenance(encoded.measurement, "network", encoded.unguided_because)
                provenance = replace(provenance, prior=guided and guided.prior)
                blurred = encoded.preview.volume.data
                yield from finish(images, encoded.measurement, provenance, blurred, is_completed=True)


@dataclass(frozen=True)
class Bart:
    """BART's ESPIRiT and L1-wavelet reconstruction, a slice per core."""

    takes: ClassVar[tuple[type, ...]] = (Calibrated,)
    gives: ClassVar[tuple[type, ...]] = (Reconstruction,)

    weight: float

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        for item in items:
            if isinstance(item, Calibrated):
                with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
                    image = torch.stack([*pool.map(self._solve, item.measurement.kspace.dense())])
                provenance = unguided_provenance(item.measurement, "BART", "this pipeline uses no prior")
                yield from finish([image], item.measurement, provenance, image.abs(), is_completed=True)

    def _solve(self, kspace: Tensor) -> Tensor:
        """From (coil, row, column) to (row, column)."""
        n_coils, rows, columns = kspace.shape
        one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with TemporaryDirectory() as folder:
            Path(folder, "k.hdr").write_text(f"# Dimensions\n{columns} {rows} 1 {n_coils}\n")
            kspace.numpy().tofile(Path(folder, "k.cfl"))
            for step in ("ecalib -m1 k maps", f"pics -S -l1 -r{self.weight} -i100 k maps image"):
                subprocess.run(
                    ["bart", *step.split()], cwd=folder, env=one_thread, check=True, capture_output=True
                )
            image = torch.from_numpy(np.fromfile(Path(folder, "image.cfl"), np.complex64)).view(rows, columns)
        return image.roll((-(rows % 2), -(columns % 2)), (0, 1))  # its centre of an odd axis is one further
