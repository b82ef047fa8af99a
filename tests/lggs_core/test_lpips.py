import numpy as np
import pytest
import torch
from skimage.data import camera

from lggs_core.lpips import BACKBONE, Lpips


def test_lpips_is_that_of_its_authors():
    """The value is from their package, lpips 0.1.4. The test downloads nothing."""
    pytest.importorskip("torchmetrics")
    if not pytest.importorskip("huggingface_hub").try_to_load_from_cache(BACKBONE, "model.safetensors"):
        pytest.skip("run `lggs evaluate --lpips` once to fetch VGG-16")
    truth = camera()[None, ::8, ::8].astype(np.float32)
    assert Lpips(torch.device("cpu"))(np.roll(truth, 1, 2), truth) == pytest.approx(0.0900859, abs=1e-5)
