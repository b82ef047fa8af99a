"""Gadgets that put the compared methods at the end of the product's chain."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from benchmarks import bart
from gadgets.finishing import finish, provenance_of
from gadgets.items import Calibrated, Centred, Reconstruction
from gadgets.scan.context import Context
from lggs_core.inference import Prior, Solution, run_networks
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
            if isinstance(item, Centred) and item.batch.planes.start == 0:
                prior, blurred = item.prior, item.low_res.volume.data
                guidance = prior and (self.network, Prior(prior.image, prior.valid))
                images = run_networks(item.problem, item.problem.subtract_means(), self.unguided, guidance)
                provenance = provenance_of(item.measurement, "network", prior=prior and prior.use)
                yield from finish(images, item.measurement, provenance, blurred, is_completed=True)


@dataclass(frozen=True)
class Bart:
    """BART's ESPIRiT and L1-wavelet reconstruction."""

    takes: ClassVar[tuple[type, ...]] = (Calibrated,)
    gives: ClassVar[tuple[type, ...]] = (Reconstruction,)

    weight: float

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        for item in items:
            if isinstance(item, Calibrated):
                kspace = item.measurement.kspace.dense()
                image = bart.pics(kspace, bart.ecalib(kspace), self.weight)
                provenance = provenance_of(item.measurement, "BART")
                yield from finish(
                    [Solution(image)], item.measurement, provenance, image.abs(), is_completed=True
                )
