"""Real child processes, and a real Dask cluster on loopback."""

import os
import socket
import sys

import pytest

from benchmarks.cohort import pixels_in, summary_in, two_workers, write_cohort
from lggs.cohort import cluster as cluster_module
from lggs.cohort.processes import PROCESSES
from lggs.cohort.spec import PipelineSpec
from lggs_core.errors import LggsError
from pipelines.loading.loader import SHIPPED
from prior_store.key import Key
from prior_store.store import PriorStore
from tests.lggs.cohort.trap import survey_impatiently
from tests.lggs.command import run_lggs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """The arguments for two subjects' scans and two corrupt files, the folder of traps, and the pixels."""
    folder = tmp_path_factory.mktemp("cohort")
    trap = (
        "<gadget><classname>tests.lggs.cohort.trap:Trap</classname>"
        f'<property name="folder" value="{folder}"/></gadget></configuration>'
    )
    (folder / "chain.xml").write_text(SHIPPED["lggs"].read_text().replace("</configuration>", trap, 1))
    arguments = [write_cohort(folder, 2), "--pipeline", folder / "chain.xml"]
    assert run_lggs("recon", *arguments, "-o", folder / "out", "--store", folder / "store", "--jobs", 1) == 3
    assert [row["method"] for row in summary_in(folder / "out")].count("LGGS") == 4
    return arguments, folder, pixels_in(folder / "out")


@pytest.fixture(scope="module")
def cluster():
    with two_workers() as running:
        yield running


def test_a_crash_or_a_bug_stops_nothing_else_and_a_rerun_makes_up_for_it(cohort, lggs, tmp_path):
    arguments, traps, pixels = cohort
    (traps / "001-2").write_text("crash")
    (traps / "002-3").write_text("raise")
    printed = lggs("recon -o out --jobs 2", *arguments, fails=True)
    assert "1/2/scan.h5: its process was killed" in printed
    assert "2/3/scan.h5: unexpected ZeroDivisionError: a bug" in printed
    assert "4 of 8 scans failed" in printed
    assert len(PriorStore().all_exams()) == 4  # an exam waits for its result

    assert "2 of 8 scans failed" in lggs("recon -o out --jobs 1", *arguments, fails=True)
    assert pixels_in(tmp_path / "out") == pixels
    assert len(PriorStore().all_exams()) == 6


def test_a_file_that_never_yields_is_given_up(cohort, tmp_path):
    os.mkfifo(tmp_path / "scan.h5")
    with pytest.raises(LggsError, match="no progress"):
        PROCESSES.call(
            PipelineSpec.checked(str(cohort[0][-1]), {}), 1, survey_impatiently, tmp_path / "scan.h5"
        )


def test_a_cluster_gives_the_same_pixels_though_a_worker_is_killed(cohort, cluster, lggs, tmp_path):
    arguments, traps, pixels = cohort
    (traps / "001-2").write_text("kill the worker")
    printed = lggs("recon -o out --scheduler", cluster.scheduler_address, *arguments, fails=True)
    assert not (traps / "001-2").exists()
    assert "6 done, 0 skipped as finished, 2 failed" in printed
    assert pixels_in(tmp_path / "out") == pixels
    assert len(PriorStore().all_exams()) == 6


def test_workers_that_see_another_store_end_the_run(cohort, cluster, lggs, monkeypatch, tmp_path):
    monkeypatch.setattr(PriorStore, "key", lambda store: Key())  # here, but not on the workers
    printed = lggs("recon -o out --scheduler", cluster.scheduler_address, *cohort[0], fails=True)
    assert "does not see the store" in printed
    assert not pixels_in(tmp_path / "out")


def test_without_a_scheduler_or_without_dask(lggs, monkeypatch, tmp_path):
    monkeypatch.setattr(cluster_module, "CONNECT_S", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        command = f"recon a.h5 -o out --scheduler 127.0.0.1:{deaf.getsockname()[1]}"
        assert "no Dask scheduler answers" in lggs(command, fails=True)
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "'.[cluster]'" in lggs(command, fails=True)
    assert not list(tmp_path.iterdir())
