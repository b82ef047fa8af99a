"""Gadgets that put the compared methods at the end of the product's chain."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from benchmarks import bart
from gadgets.context import Context
from gadgets.finishing import finish, unguided_provenance
from gadgets.items import Calibrated, Centred, Guided, Reconstruction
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
            if isinstance(item, Centred):
                guided = item.source if isinstance(item.source, Guided) else None
                encoded = guided.encoded if guided else item.source
                guidance = guided and (self.network, Prior(guided.guide, guided.valid))
                images = run_networks(item.problem, self.unguided, guidance)
                provenance = unguided_provenance(encoded.measurement, "network", encoded.unguided_because)
                provenance = replace(provenance, prior=guided and guided.prior)
                blurred = encoded.preview.volume.data
                yield from finish(images, encoded.measurement, provenance, blurred, is_completed=True)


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
                provenance = unguided_provenance(item.measurement, "BART", "this pipeline uses no prior")
                yield from finish(
                    [Solution(image)], item.measurement, provenance, image.abs(), is_completed=True
                )
