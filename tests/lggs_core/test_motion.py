import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import logm

from lggs_core.fourier import fft
from lggs_core.motion.operator import MovedOperator, coil_mixing
from lggs_core.motion.poses import generators, matrices, relative_to
from lggs_core.motion.shots import MOST_SHOTS, find_shots
from lggs_core.motion.slab import Slab, axes
from lggs_core.motion.track import track

SHAPES = {2: ((44, 51), (3.0, 2.5)), 3: ((27, 32, 30), (4.5, 4.0, 4.2))}


def blobs(points):
    """A smooth object without any symmetry, at points (..., axis) in millimetres."""
    centres = torch.tensor([[12.0, -16, 9], [-15, 4, -14], [3, 17, 16]])[:, : points.shape[-1]]
    return sum(n * torch.exp(-(points - c).square().sum(-1) / 130) for n, c in enumerate(centres, 1))


def setting(n_dims):
    shape, spacing = SHAPES[n_dims]
    points = torch.stack(torch.broadcast_tensors(*axes(shape)), -1) * torch.tensor(spacing)
    places = 110 * torch.nn.functional.normalize(torch.randn(16, n_dims), dim=1)
    maps = torch.stack([torch.exp(-(points - at).square().sum(-1) / 16000) for at in places]).cfloat()
    maps /= maps.abs().square().sum(0).sqrt()
    shots = torch.randint(-1, 3, shape[:-1])
    lines = torch.zeros(int((shots >= 0).sum()), len(maps), shape[-1], dtype=torch.cfloat)
    slab = Slab(lines=lines, echo=torch.arange(shape[-1]) > 3, shots=shots, spacing_mm=torch.tensor(spacing))
    mixing = coil_mixing(maps, blobs(points).sqrt(), slab.spacing_mm)
    return slab, points, maps, mixing, 2.5 * torch.randn(3, 3 * n_dims - 3)


@pytest.mark.parametrize("n_dims", [2, 3])
def test_operator_is_a_moved_object_among_coils_that_stay(n_dims):
    slab, points, maps, mixing, poses = setting(n_dims)
    expected = torch.zeros_like(slab.lines)
    for shot, back in enumerate(matrices(poses).inverse()):
        moved = blobs(points @ back[:-1, :-1].T + back[:-1, -1])
        kspace = fft(maps * moved, slab.dims).movedim(0, -2)
        expected[slab.shot == shot] = kspace[slab.shots == shot] * slab.echo

    def miss(mixing):
        lines = MovedOperator(slab, maps[:, None], poses, mixing).forward(blobs(points)[None].cfloat())
        return (lines - expected).norm() / expected.norm()

    assert miss(mixing) < 0.005 < miss(0 * mixing) / 2


@pytest.mark.parametrize("n_dims", [2, 3])
def test_adjoint(n_dims):
    slab, _, maps, mixing, poses = setting(n_dims)
    operator = MovedOperator(slab, torch.stack([maps, maps.flip(0)], 1), poses, mixing)
    x, y = torch.randn(2, *slab.shape, dtype=torch.cfloat), torch.randn_like(slab.lines)
    there, back = (operator.forward(x).conj() * y).sum(), (x.conj() * operator.adjoint(y)).sum()
    assert abs(there - back) < 1e-3 * abs(there)


@given(st.sampled_from([2, 3]), st.integers(0, 999))
def test_relative_poses_match_scipys_logarithm(n_dims, seed):
    poses = 5 * torch.randn(2, 3 * n_dims - 3, generator=torch.Generator().manual_seed(seed))
    first, second = matrices(poses).double()
    found = torch.tensordot(relative_to(poses, 1), generators(n_dims), 1)
    assert np.allclose(found[0], logm((first @ second.inverse()).numpy()), atol=1e-3)
    assert abs(found[1]).max() < 1e-4


LINE = np.arange(24)
NOTHING = 0 * LINE


@pytest.mark.parametrize(
    ("stamps", "segments", "echo_train_length", "expected"),
    [
        (1200 * (LINE // 6) + 4 * LINE, NOTHING, 8, LINE // 6),  # pauses overrule the header
        (1200 * (LINE // 6) + LINE // 3, NOTHING, 1, LINE // 6),  # several lines to a tick
        (NOTHING, LINE // 4, 1, LINE // 4),
        (NOTHING, (LINE + 2) % 4, 1, LINE // 4),
        (4 * LINE, NOTHING, 8, LINE // 8),
        (4 * LINE + 900 * (LINE > 9), LINE > 9, 1, LINE),  # one break makes no shots
        (NOTHING, NOTHING, 64, NOTHING),
    ],
)
def test_shots(stamps, segments, echo_train_length, expected):
    assert find_shots(stamps, segments.astype(int), echo_train_length).tolist() == expected.tolist()


def test_many_lines_are_grouped_evenly():
    sizes = np.bincount(find_shots(np.arange(1000), np.zeros(1000, int), 1))
    assert len(sizes) == MOST_SHOTS
    assert np.ptp(sizes) == 1


def test_track_joins_interleaved_slices_and_lists_consecutive_ones():
    clock, poses = np.array([0.0, 3, 6]), np.array([[0.0, 0, 0], [1, 2, 3], [0, 0, 0]])
    slices = [poses, poses, 9 * poses]
    joined = track([clock, clock + 1, clock + 2], slices, True)
    assert [pose.time_s for pose in joined] == [1, 4, 7]
    assert (joined[1].shift_mm, joined[1].turn_deg) == ((0, 1, 2), (3, 0, 0))
    listed = track([clock, clock + 9, clock + 18], slices, False)
    assert [pose.turn_deg[0] for pose in listed] == [0, 3, 0, 0, 3, 0, 0, 27, 0]
    assert listed[0].time_s is None
