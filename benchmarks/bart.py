"""The BART toolbox, which must be on the PATH, with a slice per core."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor


def ecalib(kspace: Tensor) -> Tensor:
    """One set of ESPIRiT maps from k-space, both (plane, coil, row, column)."""
    return _each_plane("ecalib -m1", kspace)


def pics(kspace: Tensor, maps: Tensor, weight: float) -> Tensor:
    """The L1-wavelet image (plane, row, column), from the maps of `ecalib`."""
    image = _each_plane(f"pics -S -l1 -r{weight} -i100", kspace, maps)[:, 0]
    rows, columns = image.shape[1:]
    return image.roll((-(rows % 2), -(columns % 2)), (1, 2))  # its centre of an odd axis is one further


def _each_plane(command: str, *inputs: Tensor) -> Tensor:
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    _, n_coils, rows, columns = inputs[0].shape

    def run(*planes: Tensor) -> Tensor:
        with TemporaryDirectory() as folder:
            for n, plane in enumerate(planes):
                Path(folder, f"{n}.hdr").write_text(f"# Dimensions\n{columns} {rows} 1 {n_coils}\n")
                plane.numpy().tofile(Path(folder, f"{n}.cfl"))
            words = ["bart", *command.split(), *map(str, range(len(planes))), "result"]
            subprocess.run(words, cwd=folder, env=one_thread, check=True, capture_output=True)
            return torch.from_numpy(np.fromfile(Path(folder, "result.cfl"), np.complex64)).view(
                -1, rows, columns
            )

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return torch.stack([*pool.map(run, *inputs)])
