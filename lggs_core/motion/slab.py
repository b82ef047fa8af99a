"""What moves as one: a slice of a 2D scan, or the whole of a 3D one."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import torch
from torch import Tensor

from lggs_core.espirit import CALIBRATION_SIZE, upsample_maps
from lggs_core.fourier import ifft, resize
from lggs_core.kspace import KSpace
from lggs_core.misfit import MARGIN


@dataclass(frozen=True, eq=False, kw_only=True)
class Slab:
    """Its `shape` is (y, x) or (z, y, x), and its images are (set, *shape)."""

    lines: Tensor
    """(line, coil, x): the measured readouts in row-major order, in units of the noise."""

    echo: Tensor
    """(x,), bool: the samples that a readout has."""

    shots: Tensor
    """(y,) or (z, y): the shot that measured each line, counted in time, or −1."""

    spacing_mm: Tensor
    has_centre: bool = True
    """Whether its own lines fill the centre of k-space, unlike those of a scan with a separate reference."""

    @property
    def is_3d(self) -> bool:
        return self.shots.ndim == 2

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.shots.shape, len(self.echo)

    @property
    def dims(self) -> tuple[int, ...]:
        """The spatial axes of an image."""
        return tuple(range(-len(self.shape), 0))

    @property
    def shot(self) -> Tensor:
        """(line,)."""
        return self.shots[self.shots >= 0]

    @property
    def central_shot(self) -> int:
        """The one whose line is nearest to the centre of k-space."""
        return int(self.shot[self.steps()[:, 0, :-1].square().sum(1).argmin()])

    @property
    def has_central_shots(self) -> bool:
        """Whether nine in ten lines are of shots that also cross a filled centre of k-space.

        Only there do lines lie close enough to hold each other's poses. The others rest on the scout.
        """
        central = resize(self.shots + 1, (CALIBRATION_SIZE,) * self.shots.ndim) - 1
        return self.has_centre and bool(torch.isin(self.shot, central).float().mean() >= 0.9)

    def steps(self) -> Tensor:
        """(line, x, axis): where each sample lies, from the centre of k-space."""
        index = (self.shots >= 0)[..., None].expand(self.shape).nonzero()
        return (index - torch.tensor(self.shape) // 2).unflatten(0, (-1, self.shape[-1]))

    def cropped(self, n_lines: int, n_samples: int) -> Self:
        """The centre of k-space, on a coarser grid that leaves a margin around it."""
        sizes = *[n_lines] * self.shots.ndim, n_samples
        shape = tuple(min(size + 2 * MARGIN, n) for size, n in zip(sizes, self.shape, strict=True))
        is_central = resize(torch.ones(sizes[:-1], dtype=torch.bool), self.shape[:-1])
        echo = resize(resize(self.echo, sizes[-1:]), shape[-1:])
        return replace(
            self,
            lines=resize(self.lines, shape[-1:])[is_central[self.shots >= 0]] * echo,
            echo=echo,
            shots=resize(self.shots.where(is_central, -1), shape[:-1]),
            spacing_mm=self.spacing_mm * torch.tensor(self.shape) / torch.tensor(shape),
        )

    def as_planes(self, samples: Tensor, mask: Tensor) -> KSpace:
        """From `samples` (coil, sample) at a `mask` of this shape, whose lines in 3D have all the `echo`."""
        if not self.is_3d:
            return KSpace(samples[None], mask[None])
        lines = samples.new_zeros(len(samples), int(mask.any(-1).sum()), len(self.echo))
        lines[..., self.echo] = samples.unflatten(1, (lines.shape[1], -1))
        return KSpace(
            ifft(lines, (-1,)).movedim(-1, 0).contiguous(), mask.any(-1).expand(len(self.echo), -1, -1)
        )

    def upsampled(self, maps: Tensor) -> Tensor:
        """(coil, set, *shape), from the coarse `maps` of its planes."""
        if not self.is_3d:
            return upsample_maps(maps, self.shape)[0].transpose(0, 1)
        fine = maps.new_empty(maps.shape[2], maps.shape[1], *self.shape)
        for x, plane in enumerate(maps.split(1)):
            fine[..., x] = upsample_maps(plane, self.shape[:2])[0].transpose(0, 1)
        return fine


def broadcast(vectors: list[Tensor]) -> list[Tensor]:
    """Each along its own axis."""
    return [
        vector.view(-1, *[1] * after)
        for after, vector in zip(range(len(vectors))[::-1], vectors, strict=True)
    ]


def axes(shape: tuple[int, ...]) -> list[Tensor]:
    """The steps from the origin along each axis; they broadcast to `shape`."""
    return broadcast([torch.arange(n) - n // 2 for n in shape])


def radius(shape: tuple[int, ...]) -> Tensor:
    """The steps from the origin to each point."""
    return reduce(torch.hypot, (step.float() for step in axes(shape)))
