"""The front of the chain, run on a simulated scan."""

import torch

from gadgets.context import Context
from gadgets.kspace_assembly import KSpaceAssembly
from gadgets.noise_whitening import NoiseWhitening
from lggs_core.fourier import ifft
from lggs_core.kspace import to_volume
from lggs_core.regrid import to_recon_grid
from pipelines.mrd_file import open_scan
from prior_store.store import PriorStore

FRONT = (NoiseWhitening(), KSpaceAssembly())


def run(scan, folder, gadgets=FRONT, block_size=128):
    """What the gadgets give, and the report."""
    with open_scan(scan.write(folder / "scan.h5")) as opened:
        context = Context(header=opened.header, store=PriorStore(folder / "store"))
        items = opened.readouts(block_size)
        for gadget in gadgets:
            items = gadget(items, context)
        return list(items), context.report


def coil_images(kspace, frame):
    """(coil, z, y, x) on the recon grid."""
    volumes = (to_volume(planes, frame.is_3d) for planes in ifft(kspace.dense()).unbind(1))
    return torch.stack([to_recon_grid(volume, frame.grid, frame.recon_grid) for volume in volumes])


def magnitude(measurement):
    return coil_images(measurement.kspace, measurement.frame).norm(dim=0).numpy()
