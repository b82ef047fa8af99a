import json
import re
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
from matplotlib.image import imread

from gadgets import BUILT_IN
from tests.lggs import command
from tests.raw_scans import Protocol, simulate, three_d

lggs, in_this_process = command.lggs, command.in_this_process
pytestmark = pytest.mark.usefixtures("in_this_process")


@pytest.mark.slow
def test_simulate_then_recon_a_folder_in_date_order(lggs, tmp_path):
    (tmp_path / "raw").mkdir()
    lggs("simulate -o raw/b.h5 --slices 5 --subject P7 --date 2026-01-05 --coils 6 --seed 1")
    lggs(
        "simulate -o raw/a.h5 --slices 2 --subject P7 --date 2026-09-01 --coils 6 --seed 2 --acceleration 6",
        *["--turn-deg", "5", "--lesion-mm", "5", "--truth", "truth.nii"],
    )
    (tmp_path / "raw" / "broken.h5").write_text("not a scan")
    printed = lggs("recon raw -o out --report report.json", fails=True)
    assert "1 of 3 scans failed" in printed
    assert "P7" not in printed + (tmp_path / "report.json").read_text()
    reports = json.loads((tmp_path / "report.json").read_text())
    assert [report.get("guided") for report in reports.values()] == [False, True, None]
    image, truth = nib.load("out/a.nii.gz"), nib.load("truth.nii")
    np.testing.assert_allclose(image.affine, truth.affine, atol=1e-3)
    assert np.corrcoef(image.get_fdata().ravel(), truth.get_fdata().ravel())[0, 1] > 0.995

    lggs("simulate truth.nii -o again.h5 --three-d --noise 0.001")
    lggs("recon again.h5 -o again.nii")
    assert np.corrcoef(nib.load("again.nii").get_fdata().ravel(), truth.get_fdata().ravel())[0, 1] > 0.999
    assert "remove it first" in lggs("simulate -o again.h5", fails=True)


@pytest.mark.slow
def test_the_summary_line_and_the_report(lggs, follow_up, store_with_prior, tmp_path):
    (line,) = lggs(
        "recon -o out.png --report r.json", follow_up.path, "--store", store_with_prior
    ).splitlines()
    assert re.match(
        r"out.png: LGGS \(weights guided-\w+\), 8× nominal, 4.\d× effective; guided by exam", line
    )
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["guided"] is True
    assert np.shape(report["volumes"][0]["prior"]["transform"]) == (4, 4)
    assert report["seconds"]["network"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.h5 -o out.nii", "no such file"),
        ("empty.h5 -o out.nii", "empty"),
        ("blind.h5 -o out.nii --subject P1", "lacks calibration data"),
        ("blind.h5 -o out.nii --device tpu", "not available"),
        ("blind.h5 -o out.nii --set maps.n_sets", "GADGET.PROPERTY=VALUE"),
        ("blind.h5 -o out.nii --report blind.h5", ".json"),
        ("blind.h5 empty.h5 -o out.nii", "the output is a folder"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing(lggs, tmp_path, arguments, message):
    (tmp_path / "empty.h5").touch()
    simulate(Protocol(rate=3, calibration="none")).write(tmp_path / "blind.h5")
    (line,) = lggs(f"recon {arguments}", fails=True).splitlines()
    assert line.startswith("error: ")
    assert message in line
    assert sorted(path.name for path in tmp_path.iterdir()) == ["blind.h5", "empty.h5"]


def test_inspect_names_the_prior_and_changes_nothing(lggs, follow_up, store_with_prior):
    before = sorted(store_with_prior.rglob("*"))
    printed = lggs("inspect", follow_up.path, "--store", store_with_prior)
    for fact in (
        "subject +P1",
        "coils +8",
        "matrix +160×135×4",
        "regular; 8× nominal",
        r"exam \w+ of 2026-01-01",
    ):
        assert re.search(fact, printed)
    assert sorted(store_with_prior.rglob("*")) == before


@pytest.mark.parametrize(
    ("protocol", "fact"),
    [
        (three_d(rate=4, pattern="poisson"), "sampling +irregular"),
        (three_d(rate=4, pattern="caipi"), "sampling +regular"),
        (Protocol(cut_y=(10, 0)), "fully sampled, spans 75% of the lines"),
        (Protocol(rate=3, calibration="none"), "warning +the scan lacks calibration"),
        (Protocol(rate=2, calibration="separate", n_noise_lines=0), "noise +not measured"),
    ],
)
def test_inspect_describes_the_sampling(lggs, tmp_path, protocol, fact):
    assert re.search(fact, lggs("inspect", simulate(protocol).write(tmp_path / "scan.h5")))


def test_gadgets_and_check(lggs):
    listing = lggs("gadgets")
    assert re.findall(r"^(\w+)  \(", listing, re.MULTILINE) == list(BUILT_IN)
    assert "n_sets: auto | 1 | 2 = auto" in listing
    assert "CoilCompression(n_coils=6)" in lggs("check lggs --set compression.n_coils=6")
    assert "did you mean 'ImageOutput'" in lggs("gadgets imageoutpt", fails=True)


@pytest.mark.slow
def test_the_demo_shows_the_gain_and_uses_its_own_store(lggs, tmp_path):
    zero_filled, unguided, guided = map(float, re.findall(r"NRMSE ([\d.]+)%", lggs("demo -o shown")))
    assert guided < 0.75 * unguided < 0.3 * zero_filled
    assert imread(tmp_path / "shown" / "demo.png").std() > 0.1
    assert [path.name for path in tmp_path.iterdir()] == ["shown"]


def test_the_command_starts_without_torch():
    code = "import sys, lggs.commands; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_one_subject_cannot_merge_the_patients_of_a_batch(lggs, tmp_path):
    for patient in ("A1", "B2"):
        lggs(f"simulate -o {patient}.h5 --slices 1 --coils 2 --subject {patient}")
    assert "would merge" in lggs("recon . -o out --subject A1", fails=True)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_batch_takes_noise_first_and_can_be_repeated_in_place(lggs, tmp_path):
    scan = simulate()
    noise = scan[scan.flagged(19)].with_xml("9012_7", "9012_3")
    noise.write(tmp_path / "z.mrd")
    scan[~scan.flagged(19)].naming_noise("1234_5678_9012_3").write(tmp_path / "a.mrd")
    for _ in range(2):
        assert "not whitened" not in lggs("recon . -o . --format mrd")
    lggs("recon a.mrd -o .")
    assert sorted(path.name for path in tmp_path.glob("a.*")) == ["a.h5", "a.mrd", "a.nii.gz"]


def test_noise_follows_a_manifests_date_and_a_scan_is_redone_once_its_noise_turns_up(lggs, tmp_path):
    scan = simulate()
    scan[scan.flagged(19)].with_xml("9012_7", "9012_3").write(tmp_path / "noise.h5")
    scan[~scan.flagged(19)].naming_noise("1234_5678_9012_3").write(tmp_path / "a.h5")
    (tmp_path / "m.csv").write_text("path,date\na.h5,2001-02-03\n")
    assert "not whitened" in lggs("recon m.csv -o out")
    printed = lggs("recon m.csv noise.h5 -o out")
    assert "2 done, 0 skipped" in printed
    assert "not whitened" not in printed


def test_a_cohort_may_be_all_noise(lggs, tmp_path):
    scan = simulate()
    for n in (3, 4):
        scan[scan.flagged(19)].with_xml("9012_7", f"9012_{n}").write(tmp_path / f"{n}.h5")
    assert "2 done" in lggs("recon 3.h5 4.h5 -o out")


def test_a_foreign_page_stops_a_cohort_before_it_starts(lggs, first_visit, tmp_path):
    (tmp_path / "mine.html").write_text("<p>Notes")
    assert "not an earlier report" in lggs(
        "recon -o out --report mine.html", first_visit.path, first_visit.path, fails=True
    )
    assert not (tmp_path / "out").exists()


def test_one_scans_page(lggs, first_visit, tmp_path):
    lggs("recon -o out.nii --report page.html", first_visit.path)
    assert "coil combination" in (tmp_path / "page.html").read_text()
    assert "no HTML report" in lggs("recon -o - --report page.html", first_visit.path, fails=True)
