import pytest
import torch

from pipelines.api import reconstruct

pytestmark = pytest.mark.slow


def test_pixels_do_not_depend_on_the_number_of_threads(follow_up, store_with_prior):
    usual, pixels = torch.get_num_threads(), set()
    try:
        for n_threads in (1, 3):
            torch.set_num_threads(n_threads)
            result = reconstruct(follow_up.path, store=store_with_prior, device="cpu")
            assert result.report.guided
            pixels.add(result.images[0].pixels.tobytes())
    finally:
        torch.set_num_threads(usual)
    assert len(pixels) == 1
