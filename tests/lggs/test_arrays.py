"""`lggs.reconstruct_array`, on k-space that NumPy and SigPy made."""

import numpy as np
import pytest
import sigpy
import sigpy.mri
import torch

import lggs
from lggs_core.simulation.head import Head, axial_grid
from lggs_core.simulation.scanner import Protocol, acquire
from pipelines.simulated_scan import write_scan

SHAPE = (48, 40)
LINES = np.arange(SHAPE[0]) - SHAPE[0] // 2
CENTRE = abs(LINES) < 6
MASKS = {
    "whole": np.ones(SHAPE[0], bool),
    "lattice": (LINES % 2 == 0) | CENTRE,
    "lattice off centre": (LINES % 3 == 1) | CENTRE,
    "random": (np.random.default_rng(0).random(SHAPE[0]) < 0.45) | CENTRE,
    "partial Fourier, start": ((LINES % 2 == 0) | CENTRE) & (LINES > -14),
    "partial Fourier, end": ((LINES % 2 == 0) | CENTRE) & (LINES < 14),
    "padded": ((LINES % 2 == 0) | CENTRE) & (abs(LINES) < 17),
    "one slice whole": (np.arange(3)[:, None] == 1) | (LINES % 4 == 0) | CENTRE,
    "differing by slice": (np.arange(3)[:, None] % 2 == LINES % 2) | CENTRE,
}


def phantom(n_slices=3):
    """Lopsided along every axis, so that any flip shows."""
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in (n_slices, *SHAPE)), indexing="ij")
    return np.exp(-((np.hypot(y, x) / 0.7) ** 8)) * (
        2 + 0.3 * z + 0.5 * y + np.exp(-20 * np.hypot(y, x - 0.3) ** 2)
    )


def measure(image, axes=(2, 3), mask=MASKS["whole"]):
    coils = sigpy.mri.birdcage_maps((6, *SHAPE))
    kspace = sigpy.fft(image[:, None] * coils, axes=axes)
    noise = np.random.default_rng(0).normal(0, 0.002, (*kspace.shape, 2)) @ [1, 1j]
    return (kspace + noise) * np.broadcast_to(mask, (len(image), SHAPE[0]))[:, None, :, None]


def error(image, truth):
    return np.linalg.norm(image - truth) / np.linalg.norm(truth)


@pytest.fixture(scope="module")
def pipeline():
    return lggs.load_pipeline()


@pytest.mark.parametrize("name", MASKS)
def test_the_image_is_the_objects_in_place_and_scale(name, pipeline):
    result = lggs.reconstruct_array(measure(phantom(), mask=MASKS[name]), None, (1, 1, 1), pipeline=pipeline)
    assert error(result.image, phantom()) < 0.03
    assert [finding.kind for finding in result.report.findings] == ["noise"]
    assert not lggs.PriorStore().path.exists()


def test_what_may_be_partitions_is_never_guessed(pipeline):
    truth = phantom(8)[..., ::4]
    kspace = sigpy.fft(truth[:, None] * sigpy.mri.birdcage_maps((2, *truth.shape[1:])), axes=(0, 2, 3))
    assert error(lggs.reconstruct_array(kspace, is_3d=True, pipeline=pipeline).image, truth) < 0.01
    slices = phantom() * np.array([0.2, 1, 0.2])[:, None, None]
    assert error(lggs.reconstruct_array(measure(slices), is_3d=False, pipeline=pipeline).image, slices) < 0.01
    for each in (kspace, measure(slices)):
        with pytest.raises(lggs.LggsError, match="give is_3d"):
            lggs.reconstruct_array(each, pipeline=pipeline)


def test_tensors_give_the_same_and_stay_as_they_are(pipeline):
    kspace = measure(phantom(1)).astype(np.complex64)
    tensor = torch.tensor(kspace.conj(), requires_grad=True).conj()
    images = [lggs.reconstruct_array(each, pipeline=pipeline).image for each in (kspace, tensor)]
    np.testing.assert_array_equal(*images)
    np.testing.assert_array_equal(tensor.numpy(force=True), kspace)


def test_it_gives_the_pixels_of_the_same_scan_in_a_file(tmp_path, pipeline):
    head, protocol = Head().sample(axial_grid(2, pixel_mm=2.5)), Protocol(n_coils=4, acceleration=3)
    scan = acquire(head, protocol)
    write_scan(tmp_path / "scan.h5", scan, head.grid, protocol, None, None)
    (expected,) = lggs.reconstruct(tmp_path / "scan.h5", pipeline=pipeline).images
    kspace, noise = scan.kspace.transpose(0, 1), scan.noise.transpose(0, 1).flatten(1)
    result = lggs.reconstruct_array(kspace, None, head.grid.spacing_mm, noise=noise, pipeline=pipeline)
    assert result.report.findings == []
    assert error(result.image, expected.pixels) < 0.002


def test_only_the_same_heads_image_guides():
    grid, wider = axial_grid(3, pixel_mm=2), axial_grid(5, pixel_mm=2)
    truth = Head(turn_deg=(0, 0, 4), shift_mm=(3, -2, 0)).sample(grid)
    kspace = acquire(truth, Protocol(n_coils=6, acceleration=6, acs_lines=16)).kspace.transpose(0, 1)
    own, strangers = (
        lggs.reconstruct_array(
            kspace, 1000 * prior.data, grid.spacing_mm, settings={"network.unguided_series": True}
        )
        for prior in (Head().sample(wider), Head(seed=1).sample(wider))
    )
    assert own.report.volumes[0].prior.rotation_deg == pytest.approx(4, abs=1)
    assert not strangers.report.guided
    assert "PRIOR REFUSED" in strangers.report.warnings[-2]
    np.testing.assert_array_equal(own.extra["unguided"], strangers.image)
    scaled = [image * truth.data.numpy().sum() / image.sum() for image in (own.image, strangers.image)]
    assert error(scaled[0], truth.data.numpy()) < 0.9 * error(scaled[1], truth.data.numpy())
    assert not lggs.PriorStore().path.exists()


def spoilt(kspace, index, value):
    kspace[index] = value
    return kspace


@pytest.mark.parametrize(
    ("spoil", "options", "cause"),
    [
        (lambda k: k[0], {}, r"must be numbers along \(slice or partition, coil"),
        (lambda k: "scan.h5", {}, "must be numbers"),
        (np.abs, {}, "must be complex"),
        (lambda k: 0 * k, {}, "all zero"),
        (lambda k: spoilt(k, 2, 0), {}, "slice 2 of kspace is all zero"),
        (lambda k: spoilt(k, (0, 0, 0, 0), np.nan), {}, "NaN"),
        (lambda k: k.swapaxes(2, 3), {}, "readout must be the last axis"),
        (lambda k: k * (np.random.default_rng(0).random(SHAPE) < 0.5), {}, "only whole lines"),
        (lambda k: np.fft.ifftshift(k, (2, 3)), {}, "must be centred"),
        (lambda k: k * (LINES % 2 == 0)[:, None], {}, "lacks calibration"),
        (np.copy, {"spacing_mm": (0.003, 0.001, 0.001)}, "check its units"),
        (lambda k: k * (LINES >= 0)[:, None], {}, "both sides of its centre along the line axis"),
        (np.copy, {"pipeline": "lggs", "settings": {"assembly.mirror": "phase"}}, "mirrors"),
        (np.copy, {"spacing_mm": (1, 1)}, "three positive numbers"),
        (np.copy, {"prior": np.ones(SHAPE)}, r"prior must be numbers along \(z, y, x\)"),
        (np.copy, {"prior": np.zeros((3, *SHAPE))}, "prior is all zero"),
        (np.copy, {"noise": np.ones((256, 6), complex)}, "noise has 256 coils"),
    ],
)
def test_bad_input_is_refused_by_its_cause(spoil, options, cause, pipeline):
    with pytest.raises(lggs.LggsError, match=cause):
        lggs.reconstruct_array(
            spoil(measure(phantom(), mask=MASKS["lattice"])), **{"pipeline": pipeline} | options
        )
