"""The matrix that whitens a scan, from the noise that is known so far."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gadgets.items import Readouts, Rewhitening
from gadgets.noise_whitening.scan import NoiseCollector, NoiseScan, imaging_dwell_us
from gadgets.noise_whitening.store import load_noise, save_noise
from gadgets.scan import flags
from gadgets.scan.context import Context
from lggs_core.heap import off_heap
from lggs_core.noise import whitening_matrix


class Whitener:
    """One scan's noise, and the matrix that is fixed at its first imaging or reference line."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._noise = NoiseCollector(context.header)
        self._stored: NoiseScan | None = None
        self._early: Tensor | None = None
        self._n_coils = 0
        self._headers: list[np.ndarray] = []
        self.matrix: Tensor | None = None  # the final one, known once finished

    @property
    def has_lines(self) -> bool:
        return bool(self._headers)

    def add(self, block: Readouts) -> None:
        lines = np.flatnonzero(flags.is_line(block.headers))
        if len(lines) and not self.has_lines:
            first = lines[0]
            self._noise.add(Readouts(headers=block.headers[:first], data=block.data[:first]))
            self._n_coils = block.data.shape[1]
            self._stored = load_noise(self._n_coils, self._context)
            self._early = self._matrix(block.headers[first : first + 1])
            self._noise.add(Readouts(headers=block.headers[first:], data=block.data[first:]))
        else:
            self._noise.add(block)
        if len(lines):
            self._headers.append(block.headers[lines])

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
        matrix = self.matrix = self._matrix(np.concatenate(self._headers))
        if matrix is None:
            report.warn(
                "no noise measurement: coils are not whitened, and the noise level is estimated", "noise"
            )
            return None
        if n_dead := int((matrix == 0).all(1).sum()):
            report.warn(
                f"{n_dead} of {len(matrix)} coils have no noise, so count as dead and are left out", "noise"
            )
        if self._early is not None:
            if matrix.equal(self._early):
                return None
            matrix = matrix @ torch.linalg.pinv(self._early, rtol=1e-9)
        return Rewhitening(matrix.to(torch.complex64))

    def _matrix(self, headers: np.ndarray) -> Tensor | None:
        """(coil, coil), complex128: what whitens these lines, by the noise so far if there is any."""
        measured = self._stored or self._noise.result(self._n_coils)
        if measured is None:
            return None
        # One factor for the whole scan, so that echoes of different bandwidth keep their relative intensity.
        return whitening_matrix(measured.covariance_at(imaging_dwell_us(headers)), measured.n_samples)
