import json
import stat
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from gadgets.scan.header import parse_header
from lggs_core.errors import LggsError
from pipelines.api import make_context, reconstruct
from pipelines.inputs.mrd_file import open_scan
from pipelines.loading.loader import SHIPPED, load_pipeline
from pipelines.online.catalogue import Catalogue
from pipelines.runner import run
from tests.raw_scans import Protocol, simulate, three_d, truth
from tests.scan_forms import undersampled

PLACES = [  # the gadget that each dump follows
    ("NoiseWhitening", "readouts"),
    ("KSpaceAssembly", "kspace"),
    ("CoilCompression", "kspace"),
    ("AcsExtraction", "acs"),
    ("PriorRegistration", "maps"),
    ("PriorRegistration", "guide"),
    ("MeanSubtraction", "input"),
    ("LggsReconstruction", "reconstruction"),
    ("ImageOutput", "image"),
]


def with_dumps(places, folder="dumps"):
    xml = SHIPPED["lggs"].read_text()
    for n, (after, what) in enumerate(places):
        end = f"<classname>{after}</classname></gadget>"
        properties = f'<property name="what" value="{what}"/><property name="folder" value="{folder}"/>'
        xml = xml.replace(
            end, f"{end}<gadget><name>dump{n}</name><classname>Dump</classname>{properties}</gadget>"
        )
    return xml


@pytest.fixture
def dumping(tmp_path):
    def dumping(*places):
        (tmp_path / "dumping.xml").write_text(with_dumps(places))
        return tmp_path / "dumping.xml"

    return dumping


def positions_mm(nifti):
    """(x, y, z, 3), LPS, as nibabel reads them."""
    return nib.affines.apply_affine(nifti.affine, np.moveaxis(np.indices(nifti.shape[:3]), 0, -1)) * (
        -1,
        -1,
        1,
    )


def correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


@pytest.mark.slow
def test_every_intermediate_of_a_guided_scan_is_in_its_place(dumping, tmp_path):
    protocol, settings = Protocol(offsets_mm=(-8, -4, 0, 4, 8)), {"compression.n_coils": 3}
    first = simulate(protocol).with_headers(acquisition_time_stamp=1).write(tmp_path / "first.h5")
    reconstruct(first, subject="P1")
    scan = simulate(protocol, rate=2, seed=1).write(tmp_path / "scan.h5")
    plain = reconstruct(scan, subject="P1", settings=settings)
    result = reconstruct(scan, subject="P1", settings=settings, pipeline=dumping(*PLACES))
    np.testing.assert_array_equal(result.images[0].pixels, plain.images[0].pixels)
    assert result.report.guided

    folder = tmp_path / "dumps" / result.report.dump
    assert folder.name in result.report.summary()
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, folder.parent)} == {0o700}
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    for name in ("calibration_image", "guide", "reconstruction", "image"):
        nifti = nib.load(folder / f"{name}.nii")
        assert correlation(nifti.get_fdata(), truth(positions_mm(nifti))) > 0.97, name
    assert nib.load(folder / "valid.nii").get_fdata().mean() > 0.9
    assert nib.load(folder / "input.nii").shape == (48, 40, 5, 1)
    assert len(np.load(folder / "heads_00000.npy")) == len(np.load(folder / "readouts_00000.npy"))

    kspace, compressed, mask, acs = (
        np.load(folder / f"{n}.npy") for n in ("kspace", "kspace-2", "mask", "acs")
    )
    assert (kspace.shape, compressed.shape) == ((5, 4, 40, 48), (5, 3, 40, 48))
    np.testing.assert_array_equal(kspace[:, 0] != 0, mask)
    np.testing.assert_array_equal(acs[:, :, acs.shape[2] // 2], compressed[:, :, 20])
    assert json.loads((folder / "kspace.json").read_text())["nominal_acceleration"] == 2


@pytest.mark.parametrize("protocol", [Protocol(offsets_mm=(0, 4)), three_d()], ids=["2D", "3D"])
def test_the_coarse_maps_lie_over_the_coil_images(protocol, dumping, tmp_path):
    pipeline = dumping(("CoilCompression", "kspace"), ("SensitivityEstimation", "maps"))
    report = reconstruct(simulate(protocol).write(tmp_path / "scan.h5"), pipeline=pipeline).report
    folder = tmp_path / "dumps" / report.dump
    facts, maps = json.loads((folder / "kspace.json").read_text()), nib.load(folder / "maps.nii")
    kspace = np.fft.ifftshift(np.load(folder / "kspace.npy"), (2, 3))
    coils = abs(np.fft.fftshift(np.fft.ifft2(kspace), (2, 3)))
    coils = coils.transpose((2, 3, 0, 1) if facts["axes"][0] == "x" else (0, 2, 3, 1))  # (z, y, x, coil)
    is_inside = truth(positions_mm(maps)) > 0.5
    index = nib.affines.apply_affine(np.linalg.inv(facts["zyx_to_lps_mm"]), positions_mm(maps)[is_inside])
    there = coils[tuple(np.rint(index).astype(int).T)]
    assert (
        abs(maps.get_fdata()[is_inside] - there / np.linalg.norm(there, axis=1, keepdims=True)).mean() < 0.01
    )


def test_no_scan_or_volume_overwrites_another_and_no_early_pass_writes(dumping, tmp_path):
    scan = undersampled(n_contrasts=2, calibration="separate")
    pipeline = load_pipeline(dumping(("KSpaceAssembly", "kspace")))
    for is_live in (True, False):
        context = make_context(parse_header(scan.xml.encode()), None, None, is_live=is_live)
        with open_scan(scan.write(tmp_path / "scan.h5")) as source:
            list(run(pipeline, line_by_line(source.readouts()), context))
        assert ("(early pass)" in context.report.seconds) == is_live
    names = {f"{n}{volume}.npy" for n in ("kspace", "mask", "reference") for volume in ("", "_contrast1")}
    assert [{p.name for p in folder.glob("*.npy")} for folder in (tmp_path / "dumps").iterdir()] == [
        names
    ] * 2


def line_by_line(blocks):
    for block in blocks:
        for n in range(len(block.headers)):
            yield replace(block, headers=block.headers[n : n + 1], data=block.data[n : n + 1])


def test_a_dump_outlives_the_next_gadgets_refusal_and_its_own_failure_costs_no_image(dumping, tmp_path):
    pipeline = dumping(("KSpaceAssembly", "kspace"))
    with pytest.raises(LggsError, match="calibration data"):
        reconstruct(undersampled(calibration="none").write(tmp_path / "bad.h5"), pipeline=pipeline)
    assert len(list(tmp_path.glob("dumps/*/mask.npy"))) == 1
    scan = simulate().write(tmp_path / "scan.h5")
    result = reconstruct(scan, pipeline=pipeline, settings={"Dump.folder": scan / "below a file"})
    assert result.images
    assert result.report.warnings[0].startswith("the dump is incomplete")


def test_a_place_where_the_intermediate_never_passes_is_refused(dumping):
    with pytest.raises(LggsError, match=r"Dump takes Encoded.*put it after SensitivityEstimation"):
        load_pipeline(dumping(("AcsExtraction", "maps")))
    with pytest.raises(LggsError, match=r"dumping.xml:\d+: Dump: .*put it after PriorRegistration"):
        load_pipeline(dumping(("PriorLookup", "guide")))


@pytest.mark.parametrize("any_chain", [False, True])
def test_a_client_cannot_choose_where_the_server_writes(any_chain, dumping, tmp_path):
    places, elsewhere = [("KSpaceAssembly", "kspace")], str(tmp_path / "elsewhere")
    plain, offering = (Catalogue(each, any_chain=any_chain) for each in ([], [str(dumping(*places))]))
    assert offering.by_text(with_dumps(places).encode())["dump0"].folder == tmp_path / "dumps"
    for attempt in (
        lambda: plain.by_text(with_dumps(places).encode()),
        lambda: offering.by_text(with_dumps(places, elsewhere).encode()),
        lambda: offering.by_name("dumping", {"dump0.folder": elsewhere}),
        Catalogue([str(dumping(*places))], allowed=["Dump.folder"]).load,
    ):
        with pytest.raises(LggsError, match=r"path|other gadgets"):
            attempt()
