"""What a user's gadget sees between ours, and that its changes count."""

import threading
from dataclasses import dataclass, replace

import numpy as np
import pytest

from gadgets.items import Centred, Encoded
from lggs_core import batches
from lggs_core.errors import LggsError
from pipelines.api import reconstruct
from pipelines.loading.loader import load_pipeline
from tests.raw_scans import Protocol, simulate

SLICES = Protocol(offsets_mm=(-8, -4, 0, 4, 8))


@dataclass(frozen=True)
class Tap:
    """Gives what `change` returns for each item of its `kind`."""

    kind: type
    change: object

    def __call__(self, items, context):
        for item in items:
            yield from self.change(item) if isinstance(item, self.kind) else [item]


@pytest.fixture
def replay(tmp_path, monkeypatch):
    monkeypatch.setitem(batches.BATCH_PIXELS, "cpu", 2 * 40 * 48)
    scan = simulate(SLICES, rate=2, seed=1).write(tmp_path / "scan.h5")

    def replay(after, kind, change):
        chain = list(load_pipeline().items())
        chain.insert([name for name, _ in chain].index(after) + 1, ("mine", Tap(kind, change)))
        return reconstruct(scan, subject="P1", pipeline=dict(chain))

    return replay


@pytest.mark.parametrize("after", ["lookup", "registration"])
def test_a_gadget_that_takes_coil_maps_sees_a_guided_scan(after, replay, tmp_path):
    reconstruct(
        simulate(SLICES).with_headers(acquisition_time_stamp=1).write(tmp_path / "1.h5"), subject="P1"
    )
    seen = []
    result = replay(after, Encoded, lambda item: seen.append(item) or [replace(item, maps=item.maps.clone())])
    assert result.report.guided
    assert [item.prior and item.prior.use for item in seen] == [
        result.report.volumes[0].prior if after == "registration" else None
    ]


def test_the_mean_is_gone_before_the_network_which_takes_what_it_is_given(replay):
    seen = []
    plain = replay("mean", Centred, lambda item: seen.append(item.batch) or ["a stranger's item", item])
    assert [batch.planes for batch in seen] == [slice(0, 2), slice(2, 4), slice(4, 5)]
    for batch in seen:
        assert (batch.centred.mean((2, 3)).abs() < 1e-4 * batch.mean.abs()[..., 0, 0]).all()

    def blank_the_last(item):
        batch, kept = item.batch, item.batch.planes.stop < 5
        return [replace(item, batch=batch._replace(centred=kept * batch.centred, mean=kept * batch.mean))]

    before, after = (each.images[0].pixels for each in (plain, replay("mean", Centred, blank_the_last)))
    np.testing.assert_array_equal(after[:4], before[:4])
    assert after[4].max() < 0.01 * before[4].max()


@pytest.mark.parametrize("dropped", [0, 2, 4])
def test_planes_that_go_missing_are_an_error(dropped, replay):
    threads = set(threading.enumerate())
    with pytest.raises(LggsError, match="dropped or reordered") as _kept_alive:
        replay("mean", Centred, lambda item: [item] * (item.batch.planes.start != dropped))
    assert set(threading.enumerate()) <= threads
