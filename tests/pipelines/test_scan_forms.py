"""Every form of scan, from a file to an image through the default pipeline."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gadgets.parts import whole_images
from gadgets.scan.header import parse_header
from lggs_core.errors import LggsError
from pipelines.api import make_context, reconstruct
from pipelines.inputs.mrd_file import open_scan
from pipelines.loading.loader import load_pipeline
from pipelines.runner import run
from tests.raw_scans import simulate, three_d, truth
from tests.scan_forms import COMPLETE, NOISE, REFUSED, RIPPLE, SLAB, UNDERSAMPLED, error, undersampled


@pytest.fixture(scope="module")
def pipeline():
    return load_pipeline()


@pytest.fixture
def replay(pipeline, tmp_path):
    def replay(scan, **options):
        path = scan.write(tmp_path / "scan.h5")
        return reconstruct(path, pipeline=pipeline, store=tmp_path / "store", device="cpu", **options)

    return replay


def each(forms):
    """A 3D scan has a plane, and so coil maps, for every readout position."""
    return [pytest.param(form, marks=[pytest.mark.slow] * form.startswith("3D ")) for form in forms]


def errors(result, ripple=0.0):
    """The worst error of the images, which must share one scale."""
    found = []
    for image in result.images:
        volume = {name: getattr(image.geometry.counters, name) for name in ("repetition", "contrast", "set")}
        found.append(error(image.pixels, image.grid, ripple=ripple, **volume))
    errors, scales = np.transpose(found)
    assert scales == pytest.approx(scales[0], rel=0.05)
    return errors.max()


@pytest.mark.parametrize("form", each(COMPLETE))
def test_complete_scans(form, replay):
    result = replay(COMPLETE[form]())
    assert errors(result) < 0.01
    assert {image.provenance.method for image in result.images} == {"coil combination"}


@pytest.mark.parametrize("form", each(UNDERSAMPLED))
def test_undersampled_scans(form, replay):
    assert errors(replay(UNDERSAMPLED[form]()), RIPPLE) < 0.07  # zero filling gives 0.12 at best


@pytest.mark.parametrize("form", REFUSED)
def test_a_refusal_leaves_no_output_and_no_store(form, replay, tmp_path):
    make, cause = REFUSED[form]
    with pytest.raises(LggsError, match=cause):
        replay(make(), output=tmp_path / "out.h5", subject="P17")
    assert [path.name for path in tmp_path.iterdir()] == ["scan.h5"]


@pytest.mark.parametrize("protocol", [None, three_d()], ids=["2D", "3D"])
def test_undersampling_without_calibration_data_is_refused(protocol, replay):
    with pytest.raises(LggsError, match="calibration data"):
        replay(undersampled(protocol, calibration="none"))


ALONG_READOUT = ((-2 / 7, 3 / 7, 6 / 7), (6 / 7, -2 / 7, 3 / 7), (3 / 7, 6 / 7, -2 / 7))


@pytest.mark.parametrize(
    "make",
    [
        lambda: simulate(ripple=RIPPLE, cut_y=(13, 0)),
        lambda: simulate(ripple=RIPPLE, cut_y=(0, 12), vendor="Siemens"),
        lambda: simulate(ripple=RIPPLE, cut_echo=32, directions=ALONG_READOUT),
        lambda: simulate(three_d(ripple=RIPPLE, cut_echo=26, directions=ALONG_READOUT)),
    ],
    ids=["partial Fourier", "at the end", "2D echo", "3D echo"],
)
def test_a_missing_side_is_no_measured_zero(make, replay):
    assert errors(replay(make()), RIPPLE) < 0.05  # zeros there halve the ripple, which gives 0.1


@pytest.mark.parametrize("n_noise_lines", [16, 0])
def test_a_dead_coil(n_noise_lines, replay):
    scan = undersampled(n_noise_lines=n_noise_lines)
    expected, dead = replay(scan), replay(scan.with_data(lambda readout: np.insert(readout, 3, 0, 0)))
    assert difference(dead.images[0].pixels, expected.images[0].pixels) < 0.01


def test_noise_from_an_earlier_file(replay):
    scan = simulate()
    adjustment = replay(simulate(measurement_id="1234_5678_9012_3")[scan.flagged(NOISE)])
    assert (adjustment.images, adjustment.report.stored) == ([], ["noise"])
    assert errors(replay(scan[~scan.flagged(NOISE)].naming_noise("1234_5678_9012_3"))) < 0.01


def test_slabs_become_one_volume(replay):
    (image,) = replay(simulate(three_d(**SLAB, offsets_mm=(12, -12)))).images
    assert image.pixels.shape == (14, 36, 40)


def test_few_reference_lines_cut_no_hole(replay):
    (image,) = replay(undersampled(n_reference=6, ripple=0)).images
    expected = truth(image.grid.position_mm(np.moveaxis(np.indices(image.grid.shape), 0, -1)))
    ratio = image.pixels[expected > 0.3] / expected[expected > 0.3]
    assert ratio.min() > 0.6 * np.median(ratio)


def difference(image, other):
    return np.linalg.norm(image / np.linalg.norm(image) - other / np.linalg.norm(other))


VARIED = {
    "embedded": lambda: undersampled(offsets_mm=(4, 0), n_averages=2),
    "separate": lambda: undersampled(calibration="separate", vendor="Siemens", cut_echo=16),
    "no noise lines": lambda: undersampled(n_noise_lines=0),
    "3D": lambda: simulate(three_d(**SLAB, n_coils=8, cut_y=(4, 0))),
}


@pytest.mark.parametrize("form", VARIED)
@pytest.mark.slow
def test_order_block_size_coil_order_and_scale_do_not_matter(form, pipeline, tmp_path):
    def pixels(scan, block_size):
        context = make_context(parse_header(scan.xml), tmp_path / "store", None, "cpu")
        with open_scan(scan.write(tmp_path / "scan.h5")) as opened:
            (image,) = whole_images(run(pipeline, opened.readouts(block_size), context))
        return image.pixels

    scan = VARIED[form]()
    expected = pixels(scan, 128)

    @settings(max_examples=5, deadline=None, derandomize=True, database=None)
    @given(st.integers(0, 2**16), st.integers(1, 300), st.permutations(range(8)), st.floats(-6, 11))
    def check(seed, block_size, coil_order, log_scale):
        shuffled = scan[np.random.default_rng(seed).permutation(len(scan.headers))]
        changed = shuffled.with_coil_order(coil_order).with_data(lambda readout: readout * 10**log_scale)
        assert difference(pixels(changed, block_size), expected) < 1e-3

    check()
