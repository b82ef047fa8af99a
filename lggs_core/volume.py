"""An image together with its place in the patient."""

from dataclasses import dataclass

from torch import Tensor

from lggs_core.geometry import Grid


@dataclass(frozen=True, eq=False)
class Volume:
    data: Tensor
    """(z, y, x), real or complex."""

    grid: Grid


@dataclass(frozen=True, eq=False)
class LowResImage:
    """A scan seen through its calibration band: blurred, but free of aliasing."""

    volume: Volume
    """The coil-combined magnitude."""

    window: tuple[Tensor, Tensor, Tensor]
    """The centred k-space weights along z, y and x that blurred it; ones along a sharp axis."""
