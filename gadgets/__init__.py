"""The stream items, and one file or folder for each gadget.

A gadget's module imports PyTorch and the mathematics only inside its work, so that `lggs check` is quick.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, ClassVar, Protocol

import lggs_core  # noqa: F401 (it refuses an unsupported system)

if TYPE_CHECKING:
    from gadgets.scan.context import Context

BUILT_IN = {
    "NoiseWhitening": "noise_whitening",
    "KSpaceAssembly": "kspace_assembly",
    "PrescanMatching": "prescan_matching",
    "Undersampling": "undersampling",
    "CoilCompression": "coil_compression",
    "AcsExtraction": "acs_extraction",
    "SensitivityEstimation": "sensitivity_estimation",
    "PriorLookup": "prior_lookup",
    "MotionCorrection": "motion_correction",
    "PriorRegistration": "prior_registration",
    "MeanSubtraction": "mean_subtraction",
    "LggsReconstruction": "lggs_reconstruction",
    "CompressedSensing": "compressed_sensing",
    "Change": "change",
    "ImageCheck": "image_check",
    "SlabJoining": "slab_joining",
    "PriorArchive": "prior_archive",
    "ShadingCorrection": "shading_correction",
    "ImageOutput": "image_output",
    "Dump": "dump",
}
"""Each class with its module here, in the order of a chain."""


class Gadget(Protocol):
    """A frozen dataclass whose fields are its XML properties, each with a docstring.

    It checks their ranges in `__post_init__` (raising `ValueError`), keeps per-scan state inside its
    generator, never changes an item in place, and passes on the items that it does not take.

    One that stands between assembly and reconstruction, and has no side effects, may set the class variable
    `rehearses = True`. It then joins a live scan's early pass, and can start slow work by `Context.once`.
    One with slow preparations may have a method `warm_up(device)`, which a server calls before any scan.
    One that depends on another may have a method `link(chain)`, which the loader calls with all gadgets.
    """

    takes: ClassVar[tuple[type, ...]]
    gives: ClassVar[tuple[type, ...]]

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]: ...
