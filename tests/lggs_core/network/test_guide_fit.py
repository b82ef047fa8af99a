import numpy as np
import pytest
import torch
from scipy import ndimage

from lggs_core.network.guide import Guide
from lggs_core.network.guide_fit import RIDGE, _solve, fit_guide

SHAPE = (3, 90, 75)


def texture():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=SHAPE), (1, 2, 2), mode="wrap")
    return 0.3 * noise / noise.std()


def fitted(prior, image, valid=True):
    valid = torch.tensor(np.broadcast_to(valid, SHAPE))[None]
    guide = Guide(torch.tensor(prior, dtype=torch.cfloat)[None] * valid, valid)
    return fit_guide(guide, torch.tensor(image, dtype=torch.cfloat)[None]).slices[0].real.numpy()


@pytest.mark.parametrize(
    "differently",
    [
        lambda prior: ndimage.shift(prior, (0, 0.4, -0.6), mode="grid-wrap"),
        lambda prior: ndimage.shift(prior, (0.3, 0, 0), order=1, mode="nearest"),
        lambda prior: ndimage.gaussian_filter(prior, (0, 0.9, 0.6), mode="wrap"),
        lambda prior: prior * np.linspace(1.1, 1.3, SHAPE[2]) + 0.1,
    ],
    ids=["shifted", "between slices", "blurred", "shaded"],
)
def test_the_fit_takes_out_what_another_scan_does_to_the_same_anatomy(differently):
    prior = texture()
    image = differently(prior)[1]
    result = fitted(prior, image)
    assert np.linalg.norm(result[1] - image) < 0.2 * np.linalg.norm(prior[1] - image)
    np.testing.assert_allclose(result[::2], prior[::2], atol=1e-6)


def test_the_fit_cannot_imitate_a_new_lesion():
    prior = texture()
    row, column = np.indices(SHAPE[1:])
    lesion = np.hypot(row - 40, column - 30) <= 4
    change = fitted(prior, prior[1] + lesion)[1] - prior[1]
    assert abs(change[lesion].mean()) < 0.1


def test_the_fit_ignores_the_image_beyond_the_prior():
    prior, valid = texture(), np.arange(SHAPE[2]) < 40
    np.testing.assert_allclose(fitted(prior, np.where(valid, prior[1], 5), valid), prior * valid, atol=1e-5)


def test_the_elimination_is_numpys_solution():
    features, target = torch.randn(4, 6, 9, dtype=torch.double), torch.randn(4, 6, 1, dtype=torch.double)
    gram = features @ features.mT
    expected = np.linalg.solve(gram.numpy() + RIDGE * np.eye(6), target.numpy())[..., 0]
    np.testing.assert_allclose(_solve(torch.cat([gram, target], -1)), expected, rtol=1e-6)
