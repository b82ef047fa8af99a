"""What travels between gadgets. Each type says what is known at that point of the chain."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gadgets.findings import Finding, is_suspect, labelled, warnings_of

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from gadgets.report import PriorUse, Provenance
    from lggs_core.geometry import Grid
    from lggs_core.kspace import KSpace
    from lggs_core.problem import Problem
    from lggs_core.volume import Preview, Volume
    from prior_store.choice import Candidate


@dataclass(frozen=True, eq=False, kw_only=True)
class Readouts:
    """A block of acquisitions that share their numbers of coils and samples."""

    heads: np.ndarray
    """(readout,) records of `ismrmrd.hdf5.acquisition_header_dtype`."""

    data: Tensor
    """(readout, coil, sample), complex64."""

    whitened: bool = False
    """Whether the noise is independent across coils, with complex variance one."""


@dataclass(frozen=True, eq=False)
class Rewhitening:
    """Follows the last readouts if they were whitened by less than the whole scan knows about its noise."""

    matrix: Tensor
    """(coil, coil): from the lines as they were passed on, to the lines as they should have been."""


@dataclass(frozen=True, order=True)
class Counters:
    """Which of a scan's volumes this is."""

    repetition: int = 0
    contrast: int = 0
    phase: int = 0
    set: int = 0
    stack: int = 0
    """Counts the slabs of a 3D scan, or the evenly spaced groups of parallel slices of a 2D scan."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Frame:
    """One volume's place in the patient and in the scan."""

    grid: Grid
    """Where the inverse transform of the k-space lies, phase and slice oversampling included."""

    recon_grid: Grid
    """Where the finished image lies: the same centre and directions, cropped and interpolated."""

    is_3d: bool
    slice_thickness_mm: float
    echo: Tensor
    """(x,), bool: the readout samples that were measured; not all of them with an asymmetric echo."""

    counters: Counters
    head: np.void
    """The acquisition header of a central line, whose time stamps and table position the images copy."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Reference:
    """The lines that a volume's coil maps come from."""

    kspace: KSpace
    """On the volume's own planes and matrix."""

    origin: Counters
    """The volume that they came with. Equal origins mean equal lines, so maps can be reused."""

    is_own: bool
    """Whether they show this volume's contrast and phase, unlike a separate scan or another echo."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Measurement:
    """All the k-space of one volume."""

    kspace: KSpace
    reference: Reference
    frame: Frame
    noise_std: float
    """The root of one sample's complex variance."""

    nominal_acceleration: float
    """Of the imaging lines alone."""

    retrospective: bool = False
    """Undersampled after the fact, for a study."""


@dataclass(frozen=True, eq=False)
class Draft:
    """A running scan's calibration data look complete. No gadget takes this; the runner rehearses with it."""

    assemble: Callable[[], Measurement]
    """The first volume, from the lines so far. It may raise `LggsError`, which means nothing yet."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Calibrated:
    measurement: Measurement
    acs: Tensor
    """(plane, coil, row, column): the fully sampled block at the centre of the reference lines."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoded:
    """A measurement whose encoding operator is known."""

    measurement: Measurement
    maps: Tensor
    """(plane, set, coil, row, column) on a coarse grid; see `lggs_core.espirit.upsample_maps`."""

    preview: Preview
    """On `measurement.frame.grid`."""

    filled: KSpace | None = None
    """For the network, where the scan has no centre of its own: its samples, and an estimate of it."""

    unguided_because: str = "this pipeline uses no prior"


@dataclass(frozen=True, eq=False, kw_only=True)
class WithPriors:
    encoded: Encoded
    candidates: tuple[Candidate, ...]
    """The subject's usable exams, best first; never empty."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Guided:
    encoded: Encoded
    guide: Tensor
    """(z, y, x): the registered prior on the measurement's grid, normalised like the scan."""

    valid: Tensor
    """(z, y, x), bool: where the prior reaches."""

    prior: PriorUse


@dataclass(frozen=True, eq=False, kw_only=True)
class Centred:
    """Ready for the network: each batch of planes is normalised and loses its mean as it is solved."""

    source: Encoded | Guided
    problem: Problem


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """How well an image explains the data that it was made from."""

    measurement: Measurement
    residual: Tensor
    """(plane, row, column): |y − E x|² over the noise variance, summed over the coils, for this part."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Slices:
    """A volume, or some consecutive slices of it. Parts come in order; `gadgets.parts` joins them."""

    volume: Volume
    """On `frame.recon_grid`, or on its slices from `first_slice` on."""

    frame: Frame
    provenance: Provenance
    first_slice: int = 0
    full_scale: float | None = None
    """As in `Image`. A whole volume may leave it to its brightest voxel."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Reconstruction(Slices):
    """Complex, in the scale of the data."""

    fit: Fit | None = None
    """From the solver to `ImageCheck`, which drops it, since it holds the k-space."""

    is_checked: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class ExtraSeries(Slices):
    """Shown beside a reconstruction, and never stored."""

    name: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Image:
    """A finished volume or some consecutive slices of it, ready for any file format or for the wire.

    The parts of a volume come in the order of their slices. `frame.recon_grid` is the whole.
    """

    pixels: np.ndarray
    """(z, y, x), float32 or complex64."""

    grid: Grid
    first_slice: int
    full_scale: float
    """The intensity for the top of an integer range: positive, and the same for all parts of a volume."""

    frame: Frame
    series: str
    """What it shows: "image" for the reconstruction itself, else the name of an extra series."""

    provenance: Provenance
    findings: tuple[Finding, ...]
    """What was known about the scan when this part left."""

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(warnings_of(self.findings))

    @property
    def is_suspect(self) -> bool:
        return is_suspect(self.findings)

    @property
    def comment(self) -> str:
        """Warnings come first, because viewers show only the start of a comment."""
        return ". ".join([*labelled(self.findings), self.provenance.summary()])
