"""What stand-ins for CUDA can show: which calls are made, and in which order."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from lggs_core import device
from lggs_core.batches import map_planes
from lggs_core.errors import LggsError
from lggs_core.training import feed, ranks

TOO_OLD = "The NVIDIA driver on your system is too old (found version 11040)"


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    device.n_usable_gpus.cache_clear()
    yield
    device.n_usable_gpus.cache_clear()
    device._first_use.cache_clear()


def test_a_gpu_that_works_is_chosen(two_gpus):
    assert [str(device.pick_device(name)) for name in ("auto", "cuda:1", "cpu")] == ["cuda", "cuda:1", "cpu"]
    with pytest.raises(LggsError, match="not available"):
        device.pick_device("cuda:2")


def test_an_old_driver_means_the_cpu_and_is_named_once(two_gpus, monkeypatch, caplog):
    def init():
        raise RuntimeError(f"{TOO_OLD}. Please update\nit.")

    monkeypatch.setattr(torch.cuda, "init", init)
    assert [device.pick_device().type for _ in range(2)] == ["cpu", "cpu"]
    assert caplog.messages == [f"the GPU cannot be used, so the CPU is: {TOO_OLD}"]
    with pytest.raises(LggsError, match=r"'cuda:1' cannot be used: .* too old"):
        device.pick_device("cuda:1")


def test_one_thread_uses_linear_algebra_before_any_work(two_gpus, monkeypatch):
    calls, together = [], threading.Barrier(4)
    monkeypatch.setattr(torch, "eye", lambda n, device: None)
    monkeypatch.setattr(torch.linalg, "eigh", lambda matrix: calls.append("first use"))

    def scan(_):
        together.wait()
        map_planes(lambda planes: calls.append("work"), (1, 8, 8), torch.device("cuda"))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(scan, range(4)))
    assert calls == ["first use", *["work"] * 4]


def test_training_makes_its_gpu_the_current_one(monkeypatch):
    current = []
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    for name in ("cpu", "cuda", "cuda:1"):
        assert ranks.join(torch.device(name)) == torch.device(name)
    assert current == [torch.device("cuda:1")]


@pytest.mark.parametrize(
    ("n_bound", "slurm", "expected"),
    [(8, {}, 6), (2, {}, 1), (64, {"PER_TASK": "6", "ON_NODE": "24"}, 4), (64, {"ON_NODE": "12"}, 10)],
)
def test_loaders_keep_to_the_allotted_cores(n_bound, slurm, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(n_bound), raising=False)
    for name in ("PER_TASK", "ON_NODE"):
        monkeypatch.setenv(f"SLURM_CPUS_{name}", slurm.get(name, ""))
    assert feed._n_loaders() == expected
