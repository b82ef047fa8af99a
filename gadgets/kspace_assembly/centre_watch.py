"""Guessing when a running scan has its calibration data. A wrong guess only wastes time."""

import numpy as np

from gadgets.kspace_assembly.lines import LIMITS, STEP_1, STEP_2
from gadgets.scan import flags
from gadgets.scan.header import Header
from lggs_core.espirit import CALIBRATION_SIZE


class CentreWatch:
    """Waits until every slice has reached the centre of k-space, and the scan has moved on."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._reached: set[int] = set()
        self._n_since: int | None = None
        """Lines since the last that calibration may use; None if there was none since the last guess."""

        self._n_guesses = 0

    def has_moved_on(self, headers: np.ndarray) -> bool:
        """Take in the next readouts' headers. True once for each time that the scan leaves the centre."""
        headers = headers[flags.is_line(headers)]
        if not len(headers):
            return False
        encoding = self._header.encodings[headers["encoding_space_ref"][-1]]
        n_z, n_y, _ = encoding.encoded.matrix

        def offset(counter: str, size: int) -> np.ndarray:
            stated = encoding.limits.get(LIMITS[counter])
            centre = size // 2 if stated is None or stated.centre is None else stated.centre
            return abs(headers["idx"][counter].astype(int) - centre)

        distance = offset(STEP_1, n_y)
        if is_3d := n_z > 2:
            distance = np.maximum(distance, offset(STEP_2, n_z))
        has_reached = flags.is_imaging(headers) & (distance <= CALIBRATION_SIZE // 4)
        self._reached.update(headers["idx"]["slice"][has_reached])
        is_central = distance <= CALIBRATION_SIZE // 2
        is_central |= flags.has(headers, flags.CALIBRATION, flags.CALIBRATION_AND_IMAGING)
        if is_central.any():
            self._n_since = int(is_central[::-1].argmax())
        elif self._n_since is not None:
            self._n_since += len(headers)

        n_slices = encoding.n_planned("slice", default=len(self._reached))
        # One sweep of the inner loop, and twice as long after each guess, so that there are few wrong ones.
        patience = (max(n_z, n_y) if is_3d else n_slices) * 2**self._n_guesses
        if len(self._reached) < max(1, n_slices) or self._n_since is None or self._n_since < patience:
            return False
        self._n_since, self._n_guesses = None, self._n_guesses + 1
        return True
