"""Slices that leave one by one, on the integer scale of their series."""

from dataclasses import replace

import numpy as np
import pytest

from gadgets.items import Counters
from lggs_core.geometry import Grid
from pipelines.api import reconstruct
from pipelines.outputs.mrd import as_messages


@pytest.fixture(scope="module")
def image(scan_file):
    made = reconstruct(scan_file, store=scan_file.parent / "store").images[0]
    return replace(made, full_scale=float(made.pixels.max()))


def echo(image, number, brightness):
    return replace(
        image,
        pixels=image.pixels * brightness,
        full_scale=image.full_scale * brightness,
        geometry=replace(image.geometry, counters=Counters(contrast=number)),
    )


@pytest.mark.parametrize("n_bits", [None, 12])
def test_a_volume_in_parts_gives_the_same_messages(image, n_bits):
    grid = image.grid
    shape = (1, *grid.shape[1:])
    parts = [
        replace(
            image,
            pixels=image.pixels[z : z + 1],
            first_slice=z,
            grid=Grid.centred(shape, grid.steps_mm, grid.position_mm([z, shape[1] // 2, shape[2] // 2])),
        )
        for z in range(grid.shape[0])
    ]
    assert [m.to_bytes() for m in as_messages(parts, n_bits)] == [
        m.to_bytes() for m in as_messages([image], n_bits)
    ]


def test_echoes_share_a_scale_unless_that_would_clip_them_badly(image):
    messages = list(as_messages([echo(image, n, b) for n, b in enumerate([1, 0.5, 1.2, 4])], 12))
    assert [m.image_series_index for m in messages] == [0] * 6 + [1] * 2
    assert [m.image_index for m in messages] == [1, 2, 3, 4, 5, 6, 1, 2]
    peaks = np.reshape([m.data.max() for m in messages], (4, 2)).max(1)
    np.testing.assert_allclose(peaks, [4095, 2048, 4095, 4095], atol=1)
    assert {m.contrast for m in messages if "clipped" in m.meta["ImageComments"]} == {2}
