"""Gadgetron's external, the commands and the pipes give what a replay of the file gives."""

import json
import re
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import h5py
import nibabel as nib
import numpy as np
import pytest
from gadgetron.__main__ import main as gadgetron_main
from typer.testing import CliRunner

from lggs.commands import app
from lggs_core.errors import LggsError
from lggs_core.network.weights import GUIDED
from pipelines.api import reconstruct
from pipelines.inputs.mrd_file import open_scan
from pipelines.loading.loader import SHIPPED
from pipelines.online.client import timed_readouts
from prior_store.store import PriorStore
from tests.pipelines.online import peers
from tests.pipelines.online.peers import CLOSE, PATIENCE_S, inner_config, readouts, serving, sized, whole
from tests.raw_scans import RawScan, simulate

pytestmark = pytest.mark.slow

LGGS = [sys.executable, "-m", "lggs"]


def read_raw(path):
    with open_scan(path) as source:
        blocks = list(source.readouts())
    data = [readout for block in blocks for readout in block.data.numpy()]
    return RawScan(source.header.xml.decode(), np.concatenate([block.headers for block in blocks]), data)


def send(port, *arguments):
    return CliRunner().invoke(
        app, ["send", "--port", str(port), *map(str, arguments)], catch_exceptions=False
    )


def saved_pixels(path):
    with h5py.File(path) as file:
        return file["dataset/image_0/data"][:, 0, 0]


@contextmanager
def listening():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE_S)
        yield listener, listener.getsockname()[1]


@contextmanager
def process(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as child:
        try:
            yield child
        finally:
            child.kill()


def accepted(listener):
    peer, _ = listener.accept()
    peer.settimeout(PATIENCE_S)
    return peer


def as_parent(config, scan, rest):
    """The real `gadgetron` package, on a thread to save Python's start. Also returns how it ended."""
    with listening() as (listener, port), ThreadPoolExecutor(1) as pool:
        child = pool.submit(gadgetron_main, [port, "pipelines.external", "run"])
        with accepted(listener) as peer:  # stays open until the child has ended, as Gadgetron's may
            reply = peers.converse(peer.dup(), sized(2, config), sized(3, scan.xml), rest)
            ending = child.exception(PATIENCE_S)
            assert peer.recv(9) == b""
    return reply, ending


@pytest.mark.parametrize("pipeline", SHIPPED)
def test_replay_send_and_the_external_agree(pipeline, follow_up, store_with_prior, tmp_path, monkeypatch):
    path = follow_up.path
    if pipeline == "compressed-sensing":  # slow, and uses no prior
        path = simulate(rate=2).write(tmp_path / "small.h5")
    stores = [shutil.copytree(store_with_prior, tmp_path / name) for name in ("replay", "server", "external")]
    replay = reconstruct(path, tmp_path / "replay.h5", pipeline=pipeline, store=stores[0])
    expected = saved_pixels(tmp_path / "replay.h5")
    assert replay.report.guided == (pipeline in ("lggs", "paper"))

    with serving(stores[1]) as server:
        result = send(
            server.port, path, "-o", tmp_path / "sent.h5", "--pipeline", pipeline, "--duration", 0.1
        )
    assert replay.report.summary() in result.stdout
    np.testing.assert_array_equal(saved_pixels(tmp_path / "sent.h5"), expected)

    monkeypatch.setenv("LGGS_STORE", str(stores[2]))
    scan = read_raw(path)
    reply, ending = as_parent(inner_config(SHIPPED[pipeline].read_text()), scan, readouts(scan) + CLOSE)
    assert ({*reply.ids}, ending) == ({1022, 4}, None)
    np.testing.assert_array_equal(reply.pixels, expected)
    assert len({tuple(exam.id for exam in PriorStore(store).all_exams()) for store in stores}) == 1


@pytest.mark.parametrize("fault", ["config", "no config", "installation", "data"])
def test_the_external_reports_a_failure_as_an_error(scan, monkeypatch, fault):
    configs = {"config": inner_config().replace("ImageOutput", "ImageOuput"), "no config": ""}
    if fault == "installation":
        monkeypatch.setitem(sys.modules, "pipelines.online.service", None)
    lines = readouts(scan.with_data(lambda data: data * np.nan) if fault == "data" else scan)
    reply, ending = as_parent(configs.get(fault, inner_config()), scan, lines * 20 + CLOSE)
    assert (reply.ids, ending.code) == ([8, 4], 1)
    causes = {
        "config": "did you mean",
        "no config": "no <gadget>",
        "installation": "ModuleNotFound",
        "data": "NaN",
    }
    assert causes[fault] in reply.error


def test_the_external_takes_the_operators_choices_from_the_environment(scan, tmp_path, monkeypatch):
    tag = "<classname>LggsReconstruction</classname>"
    weights = f'{tag}<property name="guided_weights" value="{GUIDED}"/>'
    (tmp_path / "site.xml").write_text(xml := SHIPPED["lggs"].read_text().replace(tag, weights))
    config = inner_config(xml.replace(tag, f'{tag}<property name="reliance_series" value="true"/>'))
    steps = [
        ("is a path", "LGGS_PIPELINES", tmp_path / "site.xml"),
        ("operator allows", "LGGS_ALLOW", "LggsReconstruction.reliance_series"),
    ]
    for refusal, variable, value in steps:
        assert refusal in as_parent(config, scan, readouts(scan) + CLOSE)[0].error
        monkeypatch.setenv(variable, str(value))
    monkeypatch.setenv("LGGS_INTEGERS", "1")
    assert as_parent(config, scan, readouts(scan) + CLOSE)[0].pixels.dtype == np.uint16


def test_the_external_exits_when_gadgetron_vanishes(follow_up, tmp_path):
    scan = read_raw(follow_up.path)
    with (
        listening() as (listener, port),
        process(sys.executable, "-m", "gadgetron", port, "pipelines.external", "run", stderr=-1) as child,
    ):
        with accepted(listener) as peer:
            peer.sendall(sized(2, inner_config()) + sized(3, scan.xml) + readouts(scan)[:-99])
        log = child.communicate(timeout=PATIENCE_S)[1].decode()
    assert child.returncode == 1
    assert "cut off" in log
    assert "Traceback" not in log
    assert PriorStore(tmp_path / "default-store").all_exams() == []


def test_sigterm_lets_a_running_scan_finish(scan, replayed, store):
    with process(
        *LGGS, "serve", "--port", 0, "--store", store, "--pipeline", "lggs", stderr=-1, text=True
    ) as child:
        port = int(re.search(r"listening on 127\.0\.0\.1:(\d+)", child.stderr.readline())[1])
        peer = peers.dial(port)
        peer.sendall(whole(scan, subject="P7").removesuffix(CLOSE) + peers.query("", 1))
        assert peer.recv(1, socket.MSG_PEEK)
        child.send_signal(signal.SIGTERM)
        assert "stopping" in child.stderr.readline()
        np.testing.assert_array_equal(peers.converse(peer, CLOSE).pixels, replayed)
        assert child.wait(PATIENCE_S) == 0
    assert len(PriorStore(store).exams("P7")) == 1


def test_send_writes_the_nifti_that_recon_would(server, tmp_path):
    path = simulate(offsets_mm=(5, 0, 10), n_contrasts=2).write(tmp_path / "scan.h5")
    reconstruct(path, tmp_path / "replay.nii", subject="P7")
    send(server.port, path, "-o", tmp_path / "sent.nii", "--subject", "P7", "--pipeline", SHIPPED["lggs"])
    assert (tmp_path / "sent.nii").read_bytes() == (tmp_path / "replay.nii").read_bytes()
    send(server.port, path, "-o", tmp_path / "integers.nii", "--integers")
    expected = nib.load(tmp_path / "replay.nii").get_fdata()
    np.testing.assert_allclose(
        nib.load(tmp_path / "integers.nii").get_fdata(), expected, atol=expected.max() / 1000
    )


def test_send_fails_and_writes_nothing_if_the_server_does(server, scan_file, tmp_path):
    with pytest.raises(LggsError, match="the server reports: unknown pipeline"):
        send(server.port, scan_file, "-o", tmp_path / "out.h5", "--pipeline", "none", "--duration", 20)
    assert not (tmp_path / "out.h5").exists()


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"", "without an answer"),
        (sized(5, "hello"), "cut off"),
        (sized(5, "[x] ERROR: no") + CLOSE, "ERROR: no"),
    ],
)
def test_send_takes_no_broken_ending_for_success(scan_file, tmp_path, answer, cause):
    with listening() as (listener, port), ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send, port, scan_file, "-o", tmp_path / "out.h5")
        with accepted(listener) as peer:
            peer.sendall(answer)
            peer.shutdown(socket.SHUT_WR)
            assert cause in str(sending.exception(PATIENCE_S))


def test_send_never_completes_a_damaged_file(server, store, tmp_path):
    path = simulate(offsets_mm=(0, 5, 10, 15)).write(tmp_path / "scan.h5")
    with h5py.File(path, "a") as file:
        record = file["dataset/data"][170]
        record["data"] = record["data"][:10]
        file["dataset/data"][170] = record
    with pytest.raises(LggsError, match="readout 170"):
        send(server.port, path, "-o", tmp_path / "out.h5", "--subject", "P7")
    assert PriorStore(store).all_exams() == []


def test_pacing_follows_the_time_stamps_past_noise_and_midnight(scan, tmp_path):
    stamps = np.r_[np.zeros(16), (34_560_000 - 160 + 4 * np.arange(80)) % 34_560_000]
    with open_scan(scan.with_headers(acquisition_time_stamp=stamps).write(tmp_path / "scan.h5")) as source:
        due_s = [due for due, _ in timed_readouts(source, pace=True)]
    assert (due_s[16], due_s[-1]) == (0, pytest.approx(78 * 0.01))


def test_pipes(scan, replayed, tmp_path):
    stream = sized(3, scan.xml) + peers.parameters(subject="P7") + readouts(scan) + CLOSE
    command = [*LGGS, "recon", "-", "-o", "-", "--report", tmp_path / "report.json"]
    done = subprocess.run(command, input=stream, capture_output=True, timeout=PATIENCE_S, check=True)
    reply = peers.reply_in(done.stdout)
    assert reply.ids == [3, 1022, 1022, 4]
    assert done.stdout.endswith(reply.pixels[-1].tobytes() + CLOSE)
    np.testing.assert_array_equal(reply.pixels, replayed)
    assert json.loads((tmp_path / "report.json").read_text())["stored"]

    cut = subprocess.run(command, input=stream[:-2], capture_output=True, timeout=PATIENCE_S)
    assert (cut.returncode, cut.stderr) == (1, b"error: -: the stream was cut off before its CLOSE message\n")
    assert 4 not in peers.reply_in(cut.stdout).ids


def test_a_piped_scan_is_saved_as_whole_volumes(follow_up, tmp_path):
    scan = read_raw(follow_up.path)
    command = [*LGGS, "recon", "-", "-o", tmp_path / "piped.nii", "--store", tmp_path / "store"]
    subprocess.run(command, input=whole(scan), timeout=PATIENCE_S, check=True)
    reconstruct(follow_up.path, tmp_path / "replay.nii")
    assert (tmp_path / "piped.nii").read_bytes() == (tmp_path / "replay.nii").read_bytes()
