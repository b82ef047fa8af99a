from dataclasses import replace

import pytest
import torch

from lggs_core.network.guide import Guide
from lggs_core.network.model import Network
from lggs_core.network.steering import scan_features
from lggs_core.sampling import acs_mask, regular_mask
from lggs_core.sense import SenseOperator
from tests.lggs_core.network.small import EXTRAS, SMALL, STEERED, problem, shaken


def with_steering(plain):
    network = Network(replace(plain.config, **STEERED)).double()
    network.load_state_dict(plain.state_dict(), strict=False)
    return network


@pytest.mark.parametrize("n_guides", [0, 3])
def test_new_steering_changes_nothing_and_its_gain_is_a_factor_on_the_thresholds(n_guides):
    plain = shaken(replace(SMALL, n_layers=4, n_guides=n_guides, **EXTRAS))
    steered, inputs = with_steering(plain), problem(plain.config)
    torch.testing.assert_close(steered(*inputs), plain(*inputs))

    logs = torch.randn(SMALL.n_filters)
    with torch.no_grad():
        steered.steering.gains[1].bias[:] = logs
        plain.log_threshold[2:] += logs
        plain.log_noise_gain[2:] += logs
    torch.testing.assert_close(steered(*inputs), plain(*inputs))


def test_a_guide_that_is_not_trusted_counts_as_missing():
    plain = shaken(replace(SMALL, n_layers=4))
    steered, (*inputs, guide) = with_steering(plain), problem(plain.config)
    for head in steered.steering.score_biases:
        head.bias.data[-1] = -1e4
    distrusted = steered(*inputs, guide)
    assert not torch.allclose(distrusted, plain(*inputs, guide))
    guide.valid[:, -1] = False
    torch.testing.assert_close(distrusted, plain(*inputs, guide))


def test_without_data_no_guide_can_make_an_image():
    network = shaken(replace(SMALL, n_guides=3, guide_fit=True, **EXTRAS, **STEERED))
    centred, *inputs = problem(network.config)
    assert not network(torch.zeros_like(centred), *inputs).any()


def test_planes_are_steered_each_on_its_own():
    network = shaken(replace(SMALL, n_guides=3, guide_fit=True, **EXTRAS, **STEERED))
    first, second = problem(network.config), problem(network.config)
    centred, mean, operator, noise_std, guide = second
    second = centred, mean, SenseOperator(operator.maps, ~operator.mask), noise_std / 5, guide
    centred, mean, operators, noise_std, guides = zip(first, second, strict=True)
    together = network(
        torch.cat(centred),
        torch.cat(mean),
        SenseOperator(torch.cat([e.maps for e in operators]), torch.cat([e.mask for e in operators])),
        torch.cat(noise_std),
        Guide(*map(torch.cat, zip(*guides, strict=True))),
    )
    torch.testing.assert_close(together, torch.cat([network(*first), network(*second)]))


def test_the_blurred_image_shows_air_where_the_zero_filled_image_shows_an_alias():
    shape, head = (128, 16), torch.zeros(1, 1, 128, 16, dtype=torch.cfloat)
    head[..., 44:84, :] = 1
    mask = (regular_mask(shape, 4, False) | acs_mask(shape, 24, False))[None]
    zero_filled = SenseOperator(torch.ones(1, 1, 1, *shape, dtype=torch.cfloat), mask).normal(head)
    brightness = 0.3 * (scan_features(zero_filled, mask, torch.tensor([0.02]))[0, 0, 0].exp() - 0.1)
    assert zero_filled[0, 0, :24].abs().max() > 0.05
    assert brightness[:12].max() < 0.005
    assert brightness[28:36].min() > 0.95
