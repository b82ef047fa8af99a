"""Siemens' adjustment scan is a noise measurement on every way in."""

import numpy as np
import pytest

from lggs.inspection import inspect_scan
from lggs_core.errors import LggsError
from pipelines.api import reconstruct
from pipelines.inputs.survey import survey
from tests.gadgets.front import magnitude, run
from tests.pipelines.online.peers import serving, talk, whole
from tests.raw_scans import simulate
from tests.scan_forms import NOISE

ID = "1234_5678_9012_3"


def adjustment(n_at_a_time=1, protocol=None):
    """Both coils' noise, then their lines in turn. The body coil goes first."""
    body, array = (simulate(n_coils=n, measurement_id=ID) for n in (2, 4))
    turns = np.tile(np.arange(len(array.headers)) // n_at_a_time, 2) * 2 + np.repeat(
        [1, 0], len(array.headers)
    )
    scan = (array + body)[np.argsort(turns, kind="stable")]
    return scan.with_xml("(?=<patientPosition>)", f"<protocolName>{protocol}</protocolName>" * bool(protocol))


@pytest.mark.parametrize("form", [(1, None), (4, "renamed"), (99, "AdjCoilSens"), (1, "AdjQuietCoilSens")])
def test_its_noise_whitens_the_scan_that_names_it(form, tmp_path):
    measurements, report = run(adjustment(*form), tmp_path)
    assert (measurements, report.stored, report.findings) == ([], ["noise"], [])
    scan = simulate()
    (expected,), _ = run(scan, tmp_path)
    (measurement,), report = run(scan[~scan.flagged(NOISE)].naming_noise(ID), tmp_path)
    assert magnitude(measurement) == pytest.approx(magnitude(expected), rel=1e-5)
    assert not report.warnings


def test_the_other_ways_in(tmp_path):
    path = adjustment().write(tmp_path / "scan_1.h5")
    result = reconstruct(path, tmp_path / "image.nii", store=tmp_path / "store", subject="P7", device="cpu")
    assert (result.images, result.report.stored) == ([], ["noise", "prescan"])
    assert "a noise measurement" in inspect_scan(path, tmp_path / "store")[0][1]
    assert survey(path).n_coils == 0  # so a cohort runs it first
    with serving(tmp_path / "served") as server:
        reply = talk(server, whole(adjustment(), subject="P7"))
    assert (reply.error, reply.images) == (None, [])
    assert len(list((tmp_path / "served" / "noise").iterdir())) == 1


def test_without_noise_it_is_refused_with_the_right_command(tmp_path):
    scan = adjustment()
    with pytest.raises(LggsError, match=r"adjustment scan .* `-z -1` or `-Z`"):
        run(scan[~scan.flagged(NOISE)], tmp_path)


def test_one_line_of_other_coils_is_still_damage(tmp_path):
    scan = simulate()
    with pytest.raises(LggsError, match="active_channels changes within"):
        run(scan[:18] + scan[18:19].with_data(lambda readout: readout[:2]) + scan[19:], tmp_path)
