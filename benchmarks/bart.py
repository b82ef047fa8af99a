"""The BART toolbox, which must be on the PATH, with a slice per core."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from lggs_core.sense import merge_sets


def ecalib(kspace: Tensor, n_sets: int = 1) -> Tensor:
    """ESPIRiT maps (plane, set, coil, row, column) from k-space (plane, coil, row, column)."""
    return _each_plane(f"ecalib -m{n_sets}", kspace).unflatten(1, (n_sets, -1))


def pics(kspace: Tensor, maps: Tensor, weight: float) -> Tensor:
    """The L1-wavelet image (plane, row, column), from the maps of `ecalib`."""
    image = merge_sets(_each_plane(f"pics -S -l1 -r{weight} -i100", kspace, maps))
    rows, columns = image.shape[1:]
    return image.roll((-(rows % 2), -(columns % 2)), (1, 2))  # its centre of an odd axis is one further


def _each_plane(command: str, *inputs: Tensor) -> Tensor:
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    _, n_coils, rows, columns = inputs[0].shape

    def run(*planes: Tensor) -> Tensor:
        with TemporaryDirectory() as folder:
            for n, plane in enumerate(planes):
                n_sets = len(plane) if plane.ndim == 4 else 1
                Path(folder, f"{n}.hdr").write_text(f"# Dimensions\n{columns} {rows} 1 {n_coils} {n_sets}\n")
                plane.numpy().tofile(Path(folder, f"{n}.cfl"))
            words = ["bart", *command.split(), *map(str, range(len(planes))), "result"]
            subprocess.run(words, cwd=folder, env=one_thread, check=True, capture_output=True)
            return torch.from_numpy(np.fromfile(Path(folder, "result.cfl"), np.complex64)).view(
                -1, rows, columns
            )

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return torch.stack([*pool.map(run, *inputs)])
