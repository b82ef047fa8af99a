"""The front of the chain, run on a simulated scan."""

import torch

from gadgets.items import PrescanLines
from gadgets.kspace_assembly import KSpaceAssembly
from gadgets.noise_whitening import NoiseWhitening
from gadgets.scan.context import Context
from lggs_core.fourier import ifft
from lggs_core.kspace import to_volume
from lggs_core.regrid import to_recon_grid
from pipelines.inputs.mrd_file import open_scan
from prior_store.store import PriorStore

FRONT = (NoiseWhitening(), KSpaceAssembly())


def run(scan, folder, gadgets=FRONT, block_size=128):
    """What the gadgets give but for a prescan, and the report."""
    with open_scan(scan.write(folder / "scan.h5")) as opened:
        context = Context(header=opened.header, store=PriorStore(folder / "store"))
        items = opened.readouts(block_size)
        for gadget in gadgets:
            items = gadget(items, context)
        return [item for item in items if not isinstance(item, PrescanLines)], context.report


def coil_images(kspace, geometry):
    """(coil, z, y, x) on the recon grid."""
    volumes = (to_volume(planes, geometry.is_3d) for planes in ifft(kspace.dense()).unbind(1))
    return torch.stack([to_recon_grid(volume, geometry.grid, geometry.recon_grid) for volume in volumes])


def magnitude(measurement):
    return coil_images(measurement.kspace, measurement.geometry).norm(dim=0).numpy()
