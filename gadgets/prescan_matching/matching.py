"""Whether a prescan serves a scan. No fault of the prescan may cost the image."""

from collections.abc import Iterator

import numpy as np

from gadgets.items import Measurement, PrescanLines, Shading
from gadgets.prescan_matching.reading import read_prescan, table_of
from gadgets.prescan_matching.store import load_prescan, save_prescan
from gadgets.scan.context import Context
from lggs_core.errors import LggsError
from lggs_core.shading.prescan import CoilImages, Prescan


class Matcher:
    def __init__(self, lines: PrescanLines, context: Context) -> None:
        self._lines, self._context = lines, context
        self._stacks: set[int] = set()
        self._prescan: Prescan | None = None
        self._has_failed = False

    def judge(self, measurement: Measurement) -> Iterator[Shading]:
        """Each stack is tested, but all share the first one's gain, so that slabs join without a step."""
        geometry = measurement.geometry
        if self._has_failed or geometry.counters.stack in self._stacks:
            return
        self._stacks.add(geometry.counters.stack)
        try:
            scan = CoilImages.of(measurement.reference.kspace, geometry.grid, geometry.is_3d)
            if self._prescan:
                self._prescan.check(scan)
                return
            self._prescan = self._whitened(measurement).facing(scan)
            self._prescan.check(scan)
            yield Shading(gain=self._prescan.gain(scan))
        except Exception as error:
            self._has_failed = True
            yield Shading(problem=_problem(error))

    def store_if_alone(self) -> None:
        """An adjustment scan has no images of its own."""
        if self._lines.blocks and not self._stacks:
            try:
                save_prescan(*read_prescan(self._lines.blocks, self._context), self._context)
            except Exception as error:
                self._context.report.warn(f"the prescan is not stored, as it {_problem(error)}", "shading")

    def _whitened(self, measurement: Measurement) -> Prescan:
        n_coils, blocks = measurement.kspace.n_coils, self._lines.blocks
        prescan, table = (
            read_prescan(blocks, self._context) if blocks else load_prescan(n_coils, self._context)
        )
        if len(prescan.array) != n_coils:
            raise LggsError("was made with other coils")
        # About a millimetre, whether the converter counts those or micrometres from the table's home.
        if not np.allclose(table, table_of(measurement), rtol=1e-3, atol=1):
            raise LggsError("was made at another table position")
        return prescan if self._lines.whitening is None else prescan.mix_coils(self._lines.whitening)


def _problem(error: Exception) -> str:
    return str(error) if isinstance(error, LggsError) else f"cannot be used ({type(error).__name__})"
