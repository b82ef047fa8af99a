"""Speed and memory from a raw file to assembled k-space, and to the image, on simulated scans.

    python -m benchmarks.reading [--keep FOLDER]

Each scan is measured in a process of its own, from the page cache. It needs 2 GB of disk.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import h5py
import numpy as np
from ismrmrd.hdf5 import acquisition_dtype

from benchmarks.process import status
from gadgets.kspace_assembly import KSpaceAssembly
from gadgets.noise_whitening import NoiseWhitening
from gadgets.scan.context import Context
from pipelines.api import reconstruct
from pipelines.inputs.mrd_file import open_scan
from prior_store.store import PriorStore

N, N_COILS, RATE, N_REFERENCE, N_NOISE = 256, 32, 4, 24, 64
SCANS = {"3d_176_partitions": (176, True), "2d_16_slices": (16, False), "2d_160_slices": (160, False)}


def box_spectra(n: int, share: float, rng: np.random.Generator) -> np.ndarray:
    """(coil, n): one axis of a box seen by smooth coils. Separable k-space is quick to write."""
    at = (np.arange(n) - n // 2) / (n * share)
    profiles = (abs(at) < 0.5) * np.exp(np.outer(rng.normal(size=(N_COILS, 2)) @ (1, 1j), at))
    return np.fft.fftshift(np.fft.fft(np.fft.ifftshift(profiles, 1), norm="ortho"), 1).astype(np.complex64)


def header(n_z: int) -> str:
    def space(n_x: int) -> str:
        size = f"<x>{n_x}</x><y>{N}</y><z>{n_z}</z>"
        return f"<matrixSize>{size}</matrixSize><fieldOfView_mm>{size}</fieldOfView_mm>"

    return (
        f"<ismrmrdHeader><encoding><encodedSpace>{space(2 * N)}</encodedSpace>"
        f"<reconSpace>{space(N)}</reconSpace></encoding></ismrmrdHeader>"
    )


def write_scan(path: Path, n_z: int, is_3d: bool) -> None:
    rng = np.random.default_rng(0)
    y, z = np.indices((N, n_z))
    is_central = (abs(y - N // 2 + 0.5) < N_REFERENCE / 2) & (
        is_3d * abs(z - n_z // 2 + 0.5) < N_REFERENCE / 2
    )
    y, z = np.nonzero(((y + is_3d * z) % RATE == 0) | is_central)
    along_x, along_y = box_spectra(2 * N, 0.4, rng), box_spectra(N, 0.7, rng)
    along_z = box_spectra(n_z, 0.8, rng) if is_3d else np.ones((N_COILS, n_z), np.complex64)

    records = np.zeros(N_NOISE + len(y), acquisition_dtype)
    headers = records["head"]
    headers["number_of_samples"], headers["center_sample"], headers["active_channels"] = 2 * N, N, N_COILS
    headers["read_dir"], headers["phase_dir"], headers["slice_dir"] = np.eye(3)
    headers["flags"][:N_NOISE] = 1 << 18
    headers["idx"]["kspace_encode_step_1"][N_NOISE:] = y
    headers["idx"]["kspace_encode_step_2" if is_3d else "slice"][N_NOISE:] = z
    headers["position"][N_NOISE:, 2] = 0 if is_3d else z
    weights = np.concatenate([np.zeros((N_NOISE, N_COILS), np.complex64), (along_y[:, y] * along_z[:, z]).T])
    with h5py.File(path, "w") as file:
        file["dataset/xml"] = [header(n_z if is_3d else 1).encode()]
        stored = file.create_dataset("dataset/data", records.shape, acquisition_dtype, chunks=(1,))
        for start in range(0, len(records), 256):
            block = records[start : start + 256].copy()
            data = (weights[start : start + 256, :, None] * along_x).view(np.float32)
            data += 0.1 * rng.standard_normal(data.shape, np.float32)
            for n, readout in enumerate(data):
                block["traj"][n], block["data"][n] = np.empty(0, np.float32), readout.ravel()
            stored[start : start + 256] = block


def peak_gb() -> float:
    """From /proc, since `getrusage` would include the peak of the process that wrote the scan."""
    return status("VmHWM") * 1024 / 1e9


def measure(path: Path) -> str:
    idle_gb = peak_gb()
    with open_scan(path) as scan:
        start = time.perf_counter()
        n_bytes = sum(block.data.nbytes for block in scan.readouts())
        read, user_s = time.perf_counter(), os.times().user
        context = Context(header=scan.header, store=PriorStore(path.with_name("store")))
        (measurement,) = KSpaceAssembly()(NoiseWhitening()(scan.readouts(), context), context)
        done, user_s = time.perf_counter(), os.times().user - user_s
    return (
        f"{path.stem}: {n_bytes / 1e9:.2f} GB read at {n_bytes / 1e6 / (read - start):.0f} MB/s; "
        f"read, whitened and assembled to {measurement.kspace.samples.nbytes / 1e9:.2f} GB "
        f"in {done - read:.1f} s ({user_s:.2f} s of user time), "
        f"with a peak of {peak_gb() - idle_gb:.2f} GB above {idle_gb:.2f} GB idle"
    )


def replay(path: Path) -> str:
    start = time.perf_counter()
    reconstruct(
        path, path.with_suffix(".nii"), store=path.with_name("store"), subject=path.stem, device="cpu"
    )
    return (
        f"  replayed whole in {time.perf_counter() - start:.1f} s, with a peak of {peak_gb():.2f} GB in all"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the scans here, to replay them")
    keep = parser.parse_args().keep
    with tempfile.TemporaryDirectory() as temporary:
        for name, (n_z, is_3d) in SCANS.items():
            path = Path(keep or temporary) / f"{name}.h5"
            write_scan(path, n_z, is_3d)
            for task in (measure, replay):
                with ProcessPoolExecutor(1, get_context("spawn")) as process:
                    print(process.submit(task, path).result(), flush=True)
            if not keep:
                path.unlink()


if __name__ == "__main__":
    main()
