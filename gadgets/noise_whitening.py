"""Making the coils' noise independent and of equal strength."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from gadgets.assembly import flags, limits
from gadgets.assembly.memory import off_heap
from gadgets.context import Context
from gadgets.items import Readouts, Rewhitening
from gadgets.noise_scan import NoiseCollector, NoiseScan, imaging_dwell_us
from gadgets.noise_store import load_noise, save_noise
from lggs_core.noise import whitening_matrix


@dataclass(frozen=True, kw_only=True)
class NoiseWhitening:
    """Whiten the coils' noise to complex variance one, from a stored noise measurement or the scan's own.

    A measurement of noise alone is stored for the scans that name it. Without any noise, data pass unchanged.
    Lines are whitened as they arrive, by the noise before them. Later noise is made up for at the end.
    """

    takes: ClassVar[tuple[type, ...]] = (Readouts,)
    gives: ClassVar[tuple[type, ...]] = (Readouts,)

    memory_limit_gb: float = limits.MEMORY_LIMIT_GB
    """Refuse a scan with more data than this ahead of its first line, since they wait for that line."""

    def __post_init__(self) -> None:
        if not self.memory_limit_gb > 0:
            raise ValueError(f"memory_limit_gb must be positive, got {self.memory_limit_gb}")

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        limits.check_header(context.header)
        whitener = _Whitener(context)
        held: list[Readouts] = []
        n_held_bytes = 0
        for item in items:
            if not isinstance(item, Readouts) or item.whitened:
                yield item
                continue
            if not whitener.has_lines:
                n_held_bytes += item.data.nbytes + item.heads.nbytes
                limits.check_memory(n_held_bytes, self.memory_limit_gb, "NoiseWhitening")
            whitener.add(item)
            held.append(item)
            if whitener.has_lines:
                yield from map(whitener.whitened, held)
                held.clear()
        yield from held
        if correction := whitener.finish():
            yield correction


class _Whitener:
    """One scan's noise, and the matrix that is fixed at its first imaging or reference line."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._noise = NoiseCollector(context.header)
        self._stored: NoiseScan | None = None
        self._early: Tensor | None = None
        self._n_coils = 0
        self._heads: list[np.ndarray] = []

    @property
    def has_lines(self) -> bool:
        return bool(self._heads)

    def add(self, block: Readouts) -> None:
        lines = np.flatnonzero(flags.is_line(block.heads))
        if len(lines) and not self.has_lines:
            first = lines[0]
            self._noise.add(Readouts(heads=block.heads[:first], data=block.data[:first]))
            self._n_coils = block.data.shape[1]
            self._stored = load_noise(self._n_coils, self._context)
            self._early = self._matrix(block.heads[first : first + 1])
            self._noise.add(Readouts(heads=block.heads[first:], data=block.data[first:]))
        else:
            self._noise.add(block)
        if len(lines):
            self._heads.append(block.heads[lines])

    def whitened(self, block: Readouts) -> Readouts:
        if self._early is None or block.data.shape[1] != self._n_coils:  # such as body-coil lines
            return block
        data = torch.matmul(self._early.to(torch.complex64), block.data, out=off_heap(*block.data.shape))
        return replace(block, data=data, whitened=True)

    def finish(self) -> Rewhitening | None:
        """What the lines still need, now that all noise and all dwell times are known."""
        report = self._context.report
        if not self.has_lines:
            if measured := self._noise.result():
                save_noise(measured, self._context)
            return None
        matrix = self._matrix(np.concatenate(self._heads))
        if matrix is None:
            report.warn("no noise measurement: coils are not whitened, and the noise level is estimated")
            return None
        if n_dead := int((matrix == 0).all(1).sum()):
            report.warn(f"{n_dead} of {len(matrix)} coils have no noise, so count as dead and are left out")
        if self._early is not None:
            if matrix.equal(self._early):
                return None
            matrix = matrix @ torch.linalg.pinv(self._early, rtol=1e-9)
        return Rewhitening(matrix.to(torch.complex64))

    def _matrix(self, heads: np.ndarray) -> Tensor | None:
        """(coil, coil), complex128: what whitens these lines, by the noise so far if there is any."""
        measured = self._stored or self._noise.result(self._n_coils)
        if measured is None:
            return None
        # One factor for the whole scan, so that echoes of different bandwidth keep their relative intensity.
        return whitening_matrix(measured.covariance_at(imaging_dwell_us(heads)), measured.n_samples)
