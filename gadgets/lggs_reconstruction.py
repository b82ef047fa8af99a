"""The reconstruction itself."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from gadgets.context import Context
from gadgets.items import Centred, ExtraSeries, Reconstruction
from lggs_core.network.config import Precision
from lggs_core.network.weights import GUIDED, UNGUIDED, Weights, load_weights, shipped_weights

if TYPE_CHECKING:
    import torch

    from gadgets.steps.lggs_reconstruction import Reconstructor
    from lggs_core.network.model import Network


@dataclass(frozen=True, slots=True, kw_only=True)
class LggsReconstruction:
    """Run LGGS if there is a guide, else the unguided network. A fully sampled scan needs neither."""

    takes: ClassVar[tuple[type, ...]] = (Centred,)
    gives: ClassVar[tuple[type, ...]] = (Reconstruction, ExtraSeries)

    guided_weights: Path | None = None
    """A file from `lggs train`, instead of the shipped guided weights."""

    unguided_weights: Path | None = None
    """Likewise for the unguided network."""

    unguided_series: bool = False
    """Beside a guided image, give the unguided one as a second opinion."""

    reliance_series: bool = False
    """Beside a guided image, show the share of attention, 0 to 1, that went to the prior."""

    disagreement_series: bool = False
    """Beside a guided image, show how far the new data differ from the prior, in the image's units."""

    consistency_steps: int | None = None
    """Gradient steps towards the data after the network; 0 gives its own, smoother image. Default: 8 over the
    effective acceleration."""

    precision: Precision = "auto"
    """Of the network's features on a CPU: auto is bfloat16 where the processor has it, at twice the speed."""

    _guided: Weights = field(init=False, repr=False, compare=False)
    _unguided: Weights = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not 0 <= (self.consistency_steps or 0) <= 20:
            raise ValueError(f"consistency_steps must be from 0 to 20, got {self.consistency_steps}")
        object.__setattr__(self, "_guided", _weights(self.guided_weights, GUIDED))
        object.__setattr__(self, "_unguided", _weights(self.unguided_weights, UNGUIDED))
        if self._guided.config.n_guides == 0:
            raise ValueError("guided_weights holds an unguided network")
        if self._unguided.config.n_guides > 0:
            raise ValueError("unguided_weights holds a guided network")

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        return self._reconstructor().reconstruct(items, context)

    def warm_up(self, device: torch.device) -> None:
        self._reconstructor().warm_up(device)

    def unguided_network(self, device: torch.device) -> Network:
        return self._unguided.network_on(device, self.precision)

    def _reconstructor(self) -> Reconstructor:
        from gadgets.steps import lggs_reconstruction as step

        return step.Reconstructor(
            self._guided,
            self._unguided,
            self.unguided_series,
            self.reliance_series,
            self.disagreement_series,
            self.consistency_steps,
            self.precision,
        )


def _weights(own: Path | None, shipped: Path) -> Weights:
    return load_weights(own) if own else shipped_weights(shipped)
