import pytest
import torch

from lggs_core.batches import map_planes
from lggs_core.errors import LggsError

GPU = torch.device("cuda")  # only its name is used


@pytest.fixture(autouse=True)
def without_cuda(monkeypatch):
    monkeypatch.setattr("lggs_core.batches.load_linear_algebra", lambda device: None)


def with_room_for(n_planes, failures):
    def work(planes):
        if planes.stop - planes.start > n_planes:
            failures.append(planes)
            raise torch.OutOfMemoryError
        return list(range(planes.start, planes.stop))

    return work


def test_running_out_of_memory_shrinks_this_batch_and_all_later_ones():
    failures = []
    batches = map_planes(with_room_for(5, failures), (100, 256, 256), GPU)
    assert [plane for batch in batches for plane in batch] == list(range(100))
    assert [planes.stop for planes in failures] == [32, 16, 8]


def test_no_room_for_one_plane_is_a_clear_error():
    with pytest.raises(LggsError, match="cannot hold one slice"):
        map_planes(with_room_for(0, []), (3, 256, 256), GPU)
