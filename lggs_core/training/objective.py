"""What training minimises."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lggs_core.network.guide import Guide
from lggs_core.network.model import Network
from lggs_core.sense import SenseOperator
from lggs_core.training.examples import Examples

BACKGROUND_WEIGHT = 0.3
CONTRAST_WEIGHT, CONTRAST_WINDOW = 3, 5
ERROR_FLOOR = 0.01


class Objective(nn.Module):
    """The logarithm of each example's RMS complex error, so that a gain at 2× counts like one at 16×.

    Lesions that changed are weighted up, and their local mean error more still: a squared error alone is
    least for a lesion that is shown too faint.
    """

    def __init__(self, network: Network, lesion_weight: float) -> None:
        super().__init__()
        self.network, self.lesion_weight = network, lesion_weight

    def forward(self, *fields: Tensor) -> Tensor:
        """Takes the fields of `Examples` one by one, as a CUDA graph needs them."""
        examples = Examples(*fields)
        error, changed = reconstruct(self.network, examples) - examples.target, examples.changed
        window = partial(F.avg_pool2d, kernel_size=CONTRAST_WINDOW, stride=1, padding=CONTRAST_WINDOW // 2)
        # Over the lesion's own pixels, or a small one's lost contrast would hardly count.
        contrast = window(error.real * changed) / window(changed.to(error.real)).clamp_min(1e-3)
        squared = torch.view_as_real(error).square().sum(-1)
        weighted = torch.where(
            changed,
            self.lesion_weight * (squared + CONTRAST_WEIGHT * contrast.square()),
            torch.where(examples.head, squared, BACKGROUND_WEIGHT * squared),
        )
        return (weighted.mean((1, 2, 3)) + ERROR_FLOOR**2).log().mean() / 2


def reconstruct(network: Network, examples: Examples) -> Tensor:
    guide = Guide(examples.guide, examples.valid) if network.config.n_guides else None
    return network(
        examples.centred,
        examples.mean,
        SenseOperator(examples.maps, examples.mask),
        examples.noise_std,
        guide,
    )
