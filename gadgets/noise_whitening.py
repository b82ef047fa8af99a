"""Making the coils' noise independent and of equal strength."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from gadgets.assembly import flags, limits
from gadgets.assembly.memory import off_heap
from gadgets.context import Context
from gadgets.items import Readouts
from gadgets.noise_scan import NoiseCollector, imaging_dwell_us
from gadgets.noise_store import load_noise, save_noise
from lggs_core.noise import whitening_matrix


@dataclass(frozen=True, kw_only=True)
class NoiseWhitening:
    """Whiten the coils' noise to complex variance one, from a stored noise measurement or the scan's own.

    A measurement of noise alone is stored for the scans that name it. Without any noise, data pass unchanged.
    """

    takes: ClassVar[tuple[type, ...]] = (Readouts,)
    gives: ClassVar[tuple[type, ...]] = (Readouts,)

    memory_limit_gb: float = limits.MEMORY_LIMIT_GB
    """Refuse a scan with more raw data than this. It is held until its end, as noise may come anywhere."""

    def __post_init__(self) -> None:
        if not self.memory_limit_gb > 0:
            raise ValueError(f"memory_limit_gb must be positive, got {self.memory_limit_gb}")

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        limits.check_header(context.header)
        noise = NoiseCollector(context.header)
        held: deque[Readouts] = deque()
        n_bytes = 0
        for item in items:
            if isinstance(item, Readouts) and not item.whitened:
                n_bytes += item.data.nbytes + item.heads.nbytes
                limits.check_memory(n_bytes, self.memory_limit_gb, "NoiseWhitening")
                noise.add(item)
                held.append(replace(item, data=off_heap(*item.data.shape).copy_(item.data)))
            else:
                yield item

        matrix = _matrix(held, noise, context)
        while held:
            yield _whitened(held.popleft(), matrix)


def _matrix(blocks: Iterable[Readouts], noise: NoiseCollector, context: Context) -> Tensor | None:
    """The (coil, coil) matrix that whitens the imaging lines, if there are any and their noise is known."""
    with_lines = [block for block in blocks if flags.is_line(block.heads).any()]
    if not with_lines:
        if measured := noise.result():
            save_noise(measured, context)
        return None
    n_coils = with_lines[0].data.shape[1]
    measured = load_noise(n_coils, context) or noise.result(n_coils)
    if measured is None:
        context.report.warn("no noise measurement: coils are not whitened, and the noise level is estimated")
        return None
    # One factor for the whole scan, so that echoes of different bandwidth keep their relative intensity.
    dwell_us = imaging_dwell_us(np.concatenate([block.heads for block in with_lines]))
    matrix = whitening_matrix(measured.covariance_at(dwell_us), measured.n_samples)
    if n_dead := int((matrix == 0).all(1).sum()):
        context.report.warn(f"{n_dead} of {n_coils} coils have no noise, so count as dead and are left out")
    return matrix.to(torch.complex64)


def _whitened(block: Readouts, matrix: Tensor | None) -> Readouts:
    if matrix is None or block.data.shape[1] != len(matrix):  # such as body-coil lines, which assembly drops
        return block
    for lines in block.data.split(8):  # in place, since the block is this gadget's own copy
        lines.copy_(matrix @ lines)
    return replace(block, whitened=True)
