"""Simulated raw scans with a known answer. They share no code with the product.

The object is a formula in patient coordinates, so `truth` at the positions that an output claims for its
voxels tests values and geometry at once. It has no symmetry: any mirror, swap or shift shows.
"""

import re
from dataclasses import dataclass, replace
from itertools import product

import h5py
import ismrmrd
import numpy as np

AXIAL = ((0, 0, 1), (0, 1, 0), (1, 0, 0))
OBLIQUE = ((-2 / 7, 3 / 7, 6 / 7), (3 / 7, 6 / 7, -2 / 7), (6 / 7, -2 / 7, 3 / 7))
LEFT_HANDED = (tuple(-np.array(OBLIQUE[0])), *OBLIQUE[1:])
BALLS = (  # centre and radius in mm, intensity
    ((2, -3, 0), 56, 1.0),
    ((26, -14, 4), 15, 0.8),
    ((-16, 20, -8), 18, -0.6),
    ((-8, -28, 14), 11, 0.5),
)


def truth(positions_mm, repetition=0, contrast=0, set=0, ripple=0.0):
    """The magnitude at (..., 3) LPS positions. The ripple is too fine for the reference lines to show."""
    balls = (
        value / 2 * (1 + np.tanh((radius - np.linalg.norm(positions_mm - centre, axis=-1)) / 5))
        for centre, radius, value in BALLS
    )
    detail = 1 + ripple * np.cos(2 * np.pi * positions_mm @ OBLIQUE[1] / 14)
    return sum(balls) * detail * (1 + 0.02 * repetition + 0.125 * set) * 0.6**contrast


def bit(*flags):
    return np.uint64(sum(1 << (flag - 1) for flag in flags))


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """Triples run along (z, y, x)."""

    matrix: tuple = (1, 40, 96)
    fov_mm: tuple = (4, 160, 384)
    recon_matrix: tuple = (1, 40, 48)
    recon_fov_mm: tuple = (4, 160, 192)
    directions: tuple = OBLIQUE
    centre_mm: tuple = (5, -7, 3)
    offsets_mm: tuple = (0,)
    """Of each slice or slab along its normal, in the order of the slice counter."""

    ripple: float = 0.0
    n_coils: int = 4
    rate: int = 1
    pattern: str = "regular"
    """Or "caipi", "poisson" or "elliptical", in 3D."""

    calibration: str = "embedded"
    """Or "separate", "interleaved", "first" (embedded in the first volume only) or "none"."""

    n_reference: int = 16
    cut_y: tuple = (0, 0)
    cut_z: tuple = (0, 0)
    """Steps left out at either end: partial Fourier, or reduced resolution. Negative ones pass the matrix."""

    cut_echo: int = 0
    reversed_contrasts: tuple = ()
    n_averages: int = 1
    n_repetitions: int = 1
    n_contrasts: int = 1
    n_sets: int = 1
    noise: float = 0.002
    n_noise_lines: int = 16
    vendor: str = "Simulated"
    measurement_id: str = "1234_5678_9012_7"
    seed: int = 0


def three_d(**changes):
    sizes = {"matrix": (32, 36, 80), "fov_mm": (144, 144, 320)}
    return Protocol(**sizes | {"recon_matrix": (32, 36, 40), "recon_fov_mm": (144, 144, 160)} | changes)


@dataclass(frozen=True)
class RawScan:
    xml: str
    headers: np.ndarray
    data: list
    """Each (coil, sample)."""

    def __getitem__(self, chosen):
        numbers = np.arange(len(self.headers))[chosen]
        return RawScan(self.xml, self.headers[numbers], [self.data[n] for n in numbers])

    def __add__(self, other):
        return RawScan(self.xml, np.concatenate([self.headers, other.headers]), self.data + other.data)

    def flagged(self, *flags):
        return self.headers["flags"] & bit(*flags) != 0

    def counter(self, name):
        return self.headers["idx"][name].astype(int)

    def with_data(self, change):
        return replace(self, data=[change(readout) for readout in self.data])

    def with_headers(self, where=slice(None), **fields):
        headers = self.headers.copy()
        for name, value in fields.items():
            (headers if name in headers.dtype.names else headers["idx"])[name][where] = value
        return replace(self, headers=headers)

    def with_xml(self, pattern, replacement):
        assert re.search(pattern, self.xml, re.DOTALL)
        return replace(self, xml=re.sub(pattern, replacement, self.xml, count=1, flags=re.DOTALL))

    def with_coil_order(self, order):
        labels = re.findall("<coilLabel>.*?</coilLabel>", self.xml)
        relabelled = self.with_xml("<coilLabel>.*</coilLabel>", "".join(labels[n] for n in order))
        return relabelled.with_data(lambda readout: readout[list(order)])

    def naming_noise(self, measurement_id):
        dependency = f"<dependencyType>Noise</dependencyType><measurementID>{measurement_id}</measurementID>"
        return self.with_xml("(?=</measurementInformation>)", _element("measurementDependency", dependency))

    def write(self, path, group="dataset"):
        records = np.zeros(len(self.headers), ismrmrd.hdf5.acquisition_dtype)
        records["head"] = self.headers
        for n, readout in enumerate(self.data):
            records["head"]["active_channels"][n], records["head"]["number_of_samples"][n] = readout.shape
            records["traj"][n] = np.empty(0, np.float32)
            records["data"][n] = np.ascontiguousarray(readout, np.complex64).view(np.float32).ravel()
        with h5py.File(path, "a") as file:
            file.pop(group, None)
            file.create_dataset(f"{group}/xml", data=[self.xml.encode()], dtype=h5py.string_dtype("ascii"))
            file.create_dataset(f"{group}/data", data=records, maxshape=(None,))
        return path


def simulate(protocol=None, **changes):
    """Noise lines, any separate reference lines, then the imaging lines with their slices interleaved."""
    p = replace(protocol or Protocol(), **changes)
    rng = np.random.default_rng(p.seed)
    headers = _headers(p, p.n_noise_lines)
    headers["flags"] = bit(ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
    scan = RawScan(header(p), headers, list(np.zeros((p.n_noise_lines, p.n_coils, 128))))
    if p.rate > 1 and p.calibration == "separate":
        scan += _separate_lines(p)
    volumes = product(*map(range, (p.n_repetitions, p.n_contrasts, p.n_sets, p.n_averages)))
    for repetition, contrast, set_, average in volumes:
        lines = _imaging_lines(p, repetition, contrast, set_)
        scan += lines.with_headers(repetition=repetition, contrast=contrast, set=set_, average=average)
    mixing = coil_mixing(p.n_coils)
    noisy = scan.with_data(lambda readout: mixing @ (readout + p.noise * _gaussian(rng, readout.shape)))
    return noisy.with_headers(scan_counter=np.arange(len(scan.headers)))


def coil_mixing(n_coils):
    """Gives the coils unequal gains and correlated noise; whitening undoes it up to a rotation."""
    rng = np.random.default_rng(n_coils)
    gains = np.diag(rng.uniform(0.7, 1.4, n_coils))
    return 1e-4 * (gains + 0.2 / n_coils**0.5 * _gaussian(rng, (n_coils, n_coils)))


def sampling(p, repetition=0):
    """The (z, y) frequencies of all steps, whether each is an imaging line, and whether a central one."""
    (n_z, n_y, _), half = p.matrix, p.n_reference // 2
    z, y = np.meshgrid(
        np.arange(p.cut_z[0], n_z - p.cut_z[1]) - n_z // 2,
        np.arange(p.cut_y[0], n_y - p.cut_y[1]) - n_y // 2,
        indexing="ij",
    )
    shift = {"caipi": z}.get(p.pattern, 0) + repetition * (p.calibration == "interleaved")
    imaging = (y + shift) % p.rate == 0
    if p.pattern == "elliptical":
        imaging &= np.hypot(z / n_z, y / n_y) <= 0.5
    if p.pattern == "poisson":  # dart throwing: no two lines are neighbours along an axis
        imaging = np.zeros(z.shape, bool)
        for i, j in np.random.default_rng(0).permutation(list(np.ndindex(z.shape))):
            imaging[i, j] = not (
                imaging[max(i - 1, 0) : i + 2, j].any() or imaging[i, max(j - 1, 0) : j + 2].any()
            )
    return z, y, imaging, (-half <= y) & (y < half) & (-half <= z) & (z < half)


def header(p):
    def space(name, matrix, fov_mm):
        sizes, lengths = ("".join(map(_element, "xyz", values[::-1])) for values in (matrix, fov_mm))
        return _element(name, _element("matrixSize", sizes) + _element("fieldOfView_mm", lengths))

    def limit(name, count, centre):
        return _element(
            name, "".join(map(_element, ("minimum", "maximum", "center"), (0, count - 1, centre)))
        )

    n_z, n_y, _ = p.matrix
    mode = {"first": "embedded", "none": "other"}.get(p.calibration, p.calibration) if p.rate > 1 else "other"
    labels = (f"<coilNumber>{n}</coilNumber><coilName>H{n}</coilName>" for n in range(p.n_coils))
    return f"""<?xml version="1.0"?><ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">
<measurementInformation><measurementID>{p.measurement_id}</measurementID><seriesDate>2026-01-05</seriesDate>
<patientPosition>HFS</patientPosition></measurementInformation>
<acquisitionSystemInformation><systemVendor>{p.vendor}</systemVendor>
<relativeReceiverNoiseBandwidth>1</relativeReceiverNoiseBandwidth>
<receiverChannels>{p.n_coils}</receiverChannels>{"".join(_element("coilLabel", label) for label in labels)}
</acquisitionSystemInformation>
<experimentalConditions><H1resonanceFrequency_Hz>123200000</H1resonanceFrequency_Hz></experimentalConditions>
<encoding>{space("encodedSpace", p.matrix, p.fov_mm)}{space("reconSpace", p.recon_matrix, p.recon_fov_mm)}
<encodingLimits>{limit("kspace_encoding_step_1", n_y - sum(p.cut_y), n_y // 2 - p.cut_y[0])}
{limit("kspace_encoding_step_2", n_z - sum(p.cut_z), n_z // 2 - p.cut_z[0])}
{limit("slice", len(p.offsets_mm), 0)}</encodingLimits><trajectory>cartesian</trajectory>
<parallelImaging><accelerationFactor><kspace_encoding_step_1>{p.rate}</kspace_encoding_step_1>
<kspace_encoding_step_2>1</kspace_encoding_step_2></accelerationFactor>
<calibrationMode>{mode}</calibrationMode></parallelImaging></encoding>
<sequenceParameters><sequence_type>Flash</sequence_type></sequenceParameters></ismrmrdHeader>"""


def _imaging_lines(p, repetition, contrast, set_):
    z, y, imaging, central = sampling(p, repetition)
    is_first = not (repetition or contrast or set_)
    central &= p.rate > 1 and (p.calibration == "embedded" or (p.calibration == "first" and is_first))
    both, only = (
        bit(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION_AND_IMAGING),
        bit(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION),
    )
    flags = np.where(imaging, both, only) * central
    x = np.arange(p.cut_echo, p.matrix[2]) - p.matrix[2] // 2
    if contrast in p.reversed_contrasts:  # the same timing under a gradient of the other sign
        x, flags = -x, flags | bit(ismrmrd.ACQ_IS_REVERSE)
    taken = imaging | central
    origin = p.matrix[0] // 2 - p.cut_z[0], p.matrix[1] // 2 - p.cut_y[0]
    return _lines(
        p,
        lambda at: truth(at, repetition, contrast, set_, p.ripple),
        z[taken],
        y[taken],
        x,
        origin,
        flags[taken],
    )


def _separate_lines(p):
    """Of another contrast and phase, with short readouts, and numbered from zero."""
    z, y, _, central = sampling(p)
    x = np.arange(p.matrix[2] // 2) - p.matrix[2] // 4
    origin = -z[central].min(), -y[central].min()

    def image(at):
        return 3j * np.tanh(3 * truth(at)) * np.exp(1j * at[..., 1] / 50)

    return _lines(p, image, z[central], y[central], x, origin, bit(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION))


def _lines(p, image, z, y, x, origin, flags):
    """The lines at the frequencies `z` and `y` of every slice, sampled at the frequencies `x`."""
    directions = np.array(p.directions, float)
    voxels = np.moveaxis(np.indices(p.matrix), 0, -1) - np.array(p.matrix) // 2
    headers, data = [], []
    for counter, offset_mm in enumerate(p.offsets_mm):
        position = p.centre_mm + offset_mm * directions[0]
        at = position + voxels * np.divide(p.fov_mm, p.matrix) @ directions
        coil_images = (
            _sensitivities(at, p.n_coils) * image(at) * np.exp(1j * (at @ (0.006, -0.004, 0.005) + 1))
        )
        transform = np.fft.ifftn if p.vendor.lower() == "siemens" else np.fft.fftn
        kspace = transform(np.fft.ifftshift(coil_images, (1, 2, 3)), axes=(1, 2, 3), norm="ortho")
        data.append(kspace[:, z, y][..., x].swapaxes(0, 1))
        each = _headers(p, len(y))
        each["flags"], each["center_sample"], each["position"] = flags, np.flatnonzero(x == 0), position
        each["slice_dir"], each["phase_dir"], each["read_dir"] = directions
        each["idx"]["slice"] = counter
        each["idx"]["kspace_encode_step_2"], each["idx"]["kspace_encode_step_1"] = (
            z + origin[0],
            y + origin[1],
        )
        headers.append(each)
    return RawScan("", np.stack(headers, 1).ravel(), list(np.stack(data, 1).reshape(-1, p.n_coils, len(x))))


def _sensitivities(at, n_coils):
    """Smooth, with a root sum of squares of one, from coils on a spiral around the object."""
    n = np.arange(n_coils)
    angle, height = 2.4 * n, 0.7 * (2 * (n + 0.5) / n_coils - 1)
    towards = np.moveaxis(at @ [np.cos(angle), np.sin(angle), height], -1, 0)
    fields = np.exp(towards * (1 / 70 + 1j / 90) + 1j * n[:, None, None, None])
    return fields / np.linalg.norm(fields, axis=0)


def _headers(p, count):
    headers = np.zeros(count, ismrmrd.hdf5.acquisition_header_dtype)
    headers["version"], headers["sample_time_us"], headers["available_channels"] = 1, 5, p.n_coils
    return headers


def _gaussian(rng, shape):
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / 2**0.5


def _element(name, content):
    return f"<{name}>{content}</{name}>"
