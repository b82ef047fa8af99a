"""Every form of scan that must give the right image, and every one that must be refused."""

import re
from dataclasses import replace

import numpy as np

from tests.raw_scans import AXIAL, LEFT_HANDED, Protocol, bit, header, simulate, three_d, truth

RIPPLE = 0.3
NOISE, CALIBRATION, BOTH, REVERSED = 19, 20, 21, 22
STEP_1, STEP_2 = "kspace_encode_step_1", "kspace_encode_step_2"
LIMITS_1, LIMITS_2 = (f"<kspace_encoding_step_{n}><minimum>.*?</kspace_encoding_step_{n}>" for n in (1, 2))


def limits(step, maximum, centre):
    name = f"kspace_encoding_step_{step}"
    return f"<{name}><minimum>0</minimum><maximum>{maximum}</maximum><center>{centre}</center></{name}>"


def error(image, grid, **volume):
    """The relative error of a magnitude image at the positions that its grid claims, and its best scale."""
    expected = truth(grid.position_mm(np.moveaxis(np.indices(grid.shape), 0, -1)), **volume)
    scale = np.vdot(image, expected) / np.vdot(expected, expected)
    return np.linalg.norm(image / scale - expected) / np.linalg.norm(expected), scale


def undersampled(protocol=None, **changes):
    return simulate(protocol, **{"rate": 2, "n_coils": 8, "ripple": RIPPLE} | changes)


def with_stray_lines():
    scan = simulate()
    lines = scan[~scan.flagged(NOISE)].with_data(lambda readout: 5 * readout[:1, ::-2])
    for flag in (23, 24, 26, 27, 28, 29, 30, 31):
        scan += lines[18:23].with_headers(flags=bit(flag, BOTH))
    return scan


def with_discards():
    scan = simulate(cut_echo=8).with_headers(discard_pre=3, discard_post=5, center_sample=43)
    noise, lines = scan[scan.flagged(NOISE)], scan[~scan.flagged(NOISE)]
    return noise + lines.with_data(lambda readout: np.pad(readout, ((0, 0), (3, 5)), constant_values=np.nan))


def with_uneven_averages():
    scan = simulate(n_averages=3)
    return scan[(scan.counter("average") == 0) | (scan.counter(STEP_1) % 3 == 2)]


def with_segments():
    scan = simulate()
    return scan.with_headers(segment=scan.counter(STEP_1) % 5, flags=scan.headers["flags"] | bit(8, 14, 25))


def with_both_flags():
    scan = undersampled()
    return scan.with_headers(scan.flagged(BOTH), flags=bit(CALIBRATION, BOTH))


def with_host_protocol():
    """As Pulseq scans have it: the header describes another sequence."""
    scan = simulate(matrix=(1, 40, 48), fov_mm=(4, 160, 192)).with_xml(LIMITS_1, limits(1, 0, 8))
    scan = scan.with_xml("<x>48</x><y>40</y><z>1", "<x>16</x><y>16</y><z>2")
    return scan.with_xml("<x>48</x><y>40</y>", "<x>16</x><y>16</y>")


def with_wrong_centre():
    scan = simulate(vendor="Siemens", cut_y=(6, 0)).with_xml(LIMITS_1, limits(1, 33, 17))
    return scan.with_headers(user=(0, 0, 0, 0, 0, 14, 0, 0))


def with_unannounced_oversampling():
    return simulate().with_xml("<x>96</x>", "<x>48</x>").with_xml("<x>384</x>", "<x>192</x>")


def with_zeros(scan, where):
    return replace(
        scan, data=[0 * readout if zero else readout for readout, zero in zip(scan.data, where, strict=True)]
    )


def zero_filled(scan, step, first):
    return with_zeros(scan, ~scan.flagged(NOISE) & (scan.counter(step) < first))


def with_padded_echo():
    scan = simulate()
    return scan[:16] + scan[16:].with_data(lambda readout: readout * (np.arange(96) >= 16))


def with_spikes(scan, *spikes):
    """Each is a readout, its coils, its samples, and a height in peaks of k-space."""
    scan, peak = scan.with_data(np.copy), max(abs(readout).max() for readout in scan.data)
    for readout, coils, samples, height in spikes:
        scan.data[readout][coils, samples] += height * peak
    return scan


def with_uncounted_reversal():
    """The second echo goes back over the first one's samples, and repeats its center_sample."""
    scan = simulate(n_contrasts=2, cut_echo=12)
    second = scan.counter("contrast") == 1
    return scan[~second] + scan[second].with_data(np.fliplr).with_headers(flags=bit(REVERSED))


def in_unit(scan, per_mm):
    def scaled(space):
        return re.sub(r"[\d.]+", lambda number: str(float(number[0]) * per_mm), space[0])

    return replace(scan, xml=re.sub("<fieldOfView_mm>.*?</fieldOfView_mm>", scaled, scan.xml))


def all_in_metres():
    scan = simulate(offsets_mm=(4, 0))
    return in_unit(scan, 1e-3).with_headers(position=scan.headers["position"] / 1000)


def without_oversampling(**changes):
    """The header still states it."""
    return replace(simulate(matrix=(1, 40, 48), fov_mm=(4, 160, 192), **changes), xml=header(Protocol()))


def from_ge(direction=1):
    """Partitions are counted and placed as slices, and the fields of view give one partition's thickness."""
    scan = simulate(three_d(vendor="GE MEDICAL SYSTEMS"))
    partition, normal = scan.counter(STEP_2), scan.headers["slice_dir"]
    position = scan.headers["position"] + 4.5 * (partition[:, None] - 16) * normal
    scan = scan.with_headers(slice=partition, position=position, slice_dir=direction * normal, **{STEP_2: 0})
    scan = scan.with_xml(LIMITS_2, limits(2, 0, 0)).with_xml("<z>144</z>", "<z>4.5</z>")
    slices = "<slice><minimum>0</minimum><maximum>31</maximum><center>16</center></slice>"
    return scan.with_xml("<z>144</z>", "<z>4.5</z>").with_xml("<slice>.*?</slice>", slices)


def folded(calibration):
    """Every second line, numbered as the lines of half the view. Reference lines have the whole view."""
    scan = undersampled(calibration=calibration)
    whole = re.search("<encoding>.*</encoding>", scan.xml, re.DOTALL)[0]
    scan = scan.with_xml("<y>40</y>", "<y>20</y>").with_xml("<y>160</y>", "<y>80</y>")
    scan = scan.with_xml(LIMITS_1, limits(1, 19, 10)).with_xml("(?<=</encoding>)", whole)
    is_reference = scan.flagged(CALIBRATION)
    steps = scan.counter(STEP_1) // np.where(is_reference, 1, 2)
    return scan.with_headers(encoding_space_ref=is_reference, **{STEP_1: steps})


ALL = slice(None)
SLICES = (-15, -5, 5, -10, 0, 10)
SLAB = {"matrix": (10, 36, 80), "fov_mm": (40, 144, 320), "recon_matrix": (8, 36, 40)}
SLAB |= {"recon_fov_mm": (32, 144, 160)}

# Every line within the limits is measured, so a Fourier transform alone gives the image.
COMPLETE = {
    "plain": simulate,
    "axial": lambda: simulate(directions=AXIAL),
    "odd sizes": lambda: simulate(matrix=(1, 41, 94), recon_matrix=(1, 41, 47)),
    "interleaved slices with gaps": lambda: simulate(offsets_mm=SLICES),
    "left-handed, counted downwards": lambda: simulate(directions=LEFT_HANDED, offsets_mm=(8, 4, 0, -4, -8)),
    "unevenly spaced slices": lambda: simulate(offsets_mm=(-20, 0, 5, 10, 22)),
    "Siemens": lambda: simulate(vendor="SIEMENS", directions=LEFT_HANDED, offsets_mm=SLICES),
    "Siemens, odd sizes": lambda: simulate(vendor="Siemens", matrix=(1, 41, 94), recon_matrix=(1, 41, 47)),
    "no readout oversampling": lambda: simulate(matrix=(1, 40, 48), fov_mm=(4, 160, 192)),
    "odd readout oversampling": lambda: simulate(matrix=(1, 40, 61), fov_mm=(4, 160, 250)),
    "phase oversampling": lambda: simulate(matrix=(1, 53, 96), fov_mm=(6, 207.5, 384)),
    "reduced resolution by limits": lambda: simulate(cut_y=(4, 4)),
    "reduced resolution by matrix": lambda: simulate(matrix=(1, 32, 96)),
    "interpolation": lambda: simulate(recon_matrix=(1, 80, 96)),
    "asymmetric echo": lambda: simulate(cut_echo=16),
    "partial Fourier": lambda: simulate(cut_y=(7, 0)),
    "partial Fourier at the end": lambda: simulate(cut_y=(0, 7)),
    "discarded samples": with_discards,
    "reversed": lambda: simulate(reversed_contrasts=(0,)),
    "bipolar asymmetric echoes": lambda: simulate(n_contrasts=2, reversed_contrasts=(1,), cut_echo=12),
    "lines outside the matrix": lambda: simulate(cut_y=(-1, -3)),
    "uneven averages": with_uneven_averages,
    "repetitions, echoes and sets": lambda: simulate(n_repetitions=2, n_contrasts=2, n_sets=2),
    "segments and early closing flags": with_segments,
    "navigator, dummy and feedback lines": with_stray_lines,
    "one coil": lambda: simulate(n_coils=1),
    "128 coils": lambda: simulate(n_coils=128, noise=2e-4, n_noise_lines=32),
    "unset center_sample": lambda: simulate().with_headers(center_sample=0),
    "no limits": lambda: simulate().with_xml("<encodingLimits>.*</encodingLimits>", ""),
    "unset centre line": lambda: simulate().with_xml(LIMITS_1, limits(1, 39, 0)),
    "wrong centre line": with_wrong_centre,
    "header of a host protocol": with_host_protocol,
    "unannounced oversampling": with_unannounced_oversampling,
    "zero-filled partial Fourier": lambda: zero_filled(simulate(), STEP_1, 7),
    "zero-padded echo": with_padded_echo,
    "spikes": lambda: with_spikes(
        simulate(), (20, ALL, 70, 30), (33, 1, slice(20, 23), 1), (38, ALL, 60, 1), (50, 0, 0, 0.1)
    ),
    "early center_sample": lambda: simulate().with_headers(center_sample=24),
    "late center_sample, reversed": lambda: simulate(reversed_contrasts=(0,)).with_headers(center_sample=70),
    "asymmetric echo said to be centred": lambda: simulate(cut_echo=20).with_headers(center_sample=38),
    "bipolar echoes with one center_sample": with_uncounted_reversal,
    "metres": lambda: in_unit(simulate(offsets_mm=(4, 0)), 1e-3),
    "metres, positions too": all_in_metres,
    "centimetres": lambda: in_unit(simulate(offsets_mm=(4, 0)), 0.1),
    "micrometres": lambda: in_unit(simulate(), 1e3),
    "oversampling already removed": lambda: without_oversampling(cut_echo=6),
    "coarse readout": lambda: replace(simulate(), xml=header(Protocol(matrix=(1, 40, 192)))),
    "trajectory other": lambda: simulate().with_xml("cartesian", "other"),
    "rectangular view in a square": lambda: simulate(recon_matrix=(1, 48, 48), recon_fov_mm=(4, 192, 192)),
    "3D": lambda: simulate(three_d()),
    "3D zero-filled": lambda: zero_filled(simulate(three_d()), STEP_2, 4),
    "3D from GE": from_ge,
    "3D Siemens": lambda: simulate(three_d(vendor="Siemens", directions=LEFT_HANDED)),
    "3D odd sizes": lambda: simulate(three_d(matrix=(33, 35, 78), recon_matrix=(33, 35, 39))),
    "3D slice oversampling": lambda: simulate(
        three_d(recon_matrix=(48, 36, 40), recon_fov_mm=(108, 144, 160))
    ),
    "3D partial in all directions": lambda: simulate(three_d(cut_z=(4, 0), cut_y=(0, 4), cut_echo=12)),
    "3D without partition limits": lambda: simulate(three_d()).with_xml(LIMITS_2, limits(2, 0, 0)),
    "3D slabs": lambda: simulate(three_d(**SLAB, offsets_mm=(12, -12))),
}

# The forms that must be reported, each with words of its warning. The others must give none.
WARNINGS = {
    "lines outside the matrix": "4 lines lie outside",
    "unset centre line": "20 is taken as the centre",
    "wrong centre line": "the lines say 14",
    "header of a host protocol": "16×16×2, but the data are 48×40×1",
    "unannounced oversampling": "oversampled twofold",
    "zero-filled partial Fourier": "7 lines are exactly zero",
    "zero-padded echo": "16 samples of each readout",
    "spikes": "spikes in 4 of 40 lines were repaired",
    "early center_sample": "the echo lies at 48",
    "late center_sample, reversed": "the echo lies at 48",
    "asymmetric echo said to be centred": "the echo lies at 28",
    "bipolar echoes with one center_sample": "the echo lies at 47",
    "metres": "192 mm wide",
    "metres, positions too": "192 mm wide",
    "centimetres": "192 mm wide",
    "micrometres": "192 mm wide",
    "oversampling already removed": "removed from the data already",
    "trajectory other": "taken as Cartesian",
    "3D zero-filled": "144 lines are exactly zero",
    "3D from GE": "numbers the partitions",
    "3D without partition limits": "kspace_encode_step_2 as 0 to 0",
}

UNDERSAMPLED = {
    "embedded": lambda: undersampled(rate=3, offsets_mm=(4, 0)),
    "embedded with both flags": with_both_flags,
    "embedded in the first echo": lambda: undersampled(calibration="first", n_contrasts=2),
    "separate": lambda: undersampled(calibration="separate", offsets_mm=(4, 0)),
    "separate, Siemens": lambda: undersampled(calibration="separate", vendor="Siemens"),
    "folded view": lambda: folded("separate"),
    "interleaved": lambda: undersampled(calibration="interleaved", n_repetitions=2),
    "partial Fourier and echo": lambda: undersampled(cut_y=(6, 0), cut_echo=16),
    "phase oversampling": lambda: undersampled(matrix=(1, 52, 96), fov_mm=(4, 208, 384)),
    "3D regular": lambda: undersampled(
        three_d(),
    ),
    "3D CAIPI": lambda: undersampled(three_d(), rate=3, pattern="caipi"),
    "3D Poisson-disc": lambda: undersampled(three_d(), rate=3, pattern="poisson"),
    "3D elliptical": lambda: undersampled(three_d(), pattern="elliptical"),
    "3D separate": lambda: undersampled(three_d(), calibration="separate", pattern="caipi"),
}


def radial():
    """Spokes through the centre of a round object are all alike."""
    scan = simulate(n_noise_lines=0)
    return scan.with_data(lambda readout: scan.data[20] + 0.01 * readout)


def epi():
    scan = simulate(n_noise_lines=0)
    return scan.with_headers(scan.counter(STEP_1) % 2 == 1, flags=bit(REVERSED))


def chemical_shift_imaging():
    scan = simulate(n_noise_lines=0).with_headers(center_sample=0)
    return scan.with_data(lambda readout: readout[:, 48:49] * np.exp((0.3j - 0.05) * np.arange(96)))


def with_one_sample(value):
    scan = simulate(n_repetitions=2)
    scan.data[-1][1, 7] = value
    return scan


def unlabelled_slices():
    return simulate(offsets_mm=(0, 10)).with_headers(slice=0)


def lines_from_the_centre():
    scan = simulate()
    return scan.with_headers(kspace_encode_step_1=(scan.counter(STEP_1) + 20) % 40)


def changing_coils():
    scan = simulate()
    return scan[:-1] + scan[-1:].with_data(lambda readout: readout[:3])


# Each with what its message must say.
REFUSED = {
    "spiral": (lambda: simulate().with_xml("cartesian", "spiral"), "not Cartesian"),
    "radial that claims to be Cartesian": (radial, "not Cartesian"),
    "EPI by the header": (lambda: simulate().with_xml("cartesian", "epi"), "EPI"),
    "EPI that claims to be Cartesian": (epi, "EPI"),
    "chemical shift imaging": (chemical_shift_imaging, "spectroscopy"),
    "one line only": (lambda: simulate().with_headers(kspace_encode_step_1=0), "never changes"),
    "multiband": (
        lambda: simulate().with_xml(
            "(?=</parallelImaging>)", "<multiband><multiband_factor>2</multiband_factor></multiband>"
        ),
        "multiband_factor",
    ),
    "multiband by a user parameter": (
        lambda: simulate().with_xml(
            "(?=</ismrmrdHeader>)",
            "<userParameters><userParameterLong><name>MultiBandFactor</name><value>2</value>"
            "</userParameterLong></userParameters>",
        ),
        "multiband factor",
    ),
    "another trajectory, stored": (
        lambda: simulate().with_xml("cartesian", "other").with_headers(trajectory_dimensions=2),
        "not Cartesian",
    ),
    "huge recon space": (lambda: simulate(recon_matrix=(1, 4096, 8192)), "out of only"),
    "huge matrix with few lines": (
        lambda: (
            simulate()
            .with_xml("<x>96</x><y>40", "<x>8192</x><y>4096")
            .with_xml(LIMITS_1, limits(1, 4095, 20))
        ),
        "out of only",
    ),
    "NaN": (lambda: with_one_sample(np.nan), "NaN"),
    "Inf": (lambda: with_one_sample(np.inf), "Inf"),
    "all zero": (lambda: simulate().with_data(np.zeros_like), "all zero"),
    "no readouts": (lambda: simulate()[:0], "no readouts"),
    "surface-coil correction only": (
        lambda: simulate().with_headers(flags=bit(29)),
        "surface-coil correction",
    ),
    "reference lines only": (lambda: simulate().with_headers(flags=bit(CALIBRATION)), "calibration only"),
    "compressed": (lambda: simulate().with_headers(flags=bit(53)), "compressed"),
    "huge matrix": (lambda: simulate().with_xml("<y>40</y>", "<y>60000</y>"), "encodedSpace.matrixSize.y"),
    "huge recon matrix": (
        lambda: simulate().with_xml("<x>48</x><y>40</y><z>1", "<x>4000</x><y>4000</y><z>1000"),
        "reconSpace.matrixSize",
    ),
    "too many coils": (lambda: simulate().with_xml("Channels>4", "Channels>4000"), "4000 coils"),
    "changing coils": (changing_coils, "active_channels"),
    "no field of view": (lambda: simulate().with_xml("<x>384</x>", "<x/>"), "fieldOfView_mm.x"),
    "unknown encoding": (lambda: simulate().with_headers(encoding_space_ref=1), "encoding_space_ref"),
    "long readouts": (lambda: simulate().with_xml("<x>96</x>", "<x>64</x>"), "matrixSize.x"),
    "gaps beyond the matrix": (
        lambda: simulate(rate=2).with_xml("<y>40</y>", "<y>16</y>").with_xml(LIMITS_1, limits(1, 0, 8)),
        "with gaps",
    ),
    "lines counted from the centre": (lines_from_the_centre, "signal peaks at 0"),
    "partitions of a 2D scan": (
        lambda: simulate(three_d()).with_xml("<z>32</z>", "<z>1</z>"),
        "matrixSize.z",
    ),
    "one partition of a 3D scan": (lambda: simulate(three_d())[:52], "one partition"),
    "unlabelled slices": (unlabelled_slices, "another position"),
    "parallel directions": (
        lambda: simulate().with_headers(read_dir=(0, 1, 0), phase_dir=(0, 1, 0)),
        "read_dir",
    ),
    "NaN position": (lambda: simulate().with_headers(position=np.nan), "position"),
}
