"""What training minimises, and what validation reports."""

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
        error, changed = self._error(examples), examples.changed
        contrast = F.avg_pool2d(error.real * changed, CONTRAST_WINDOW, 1, CONTRAST_WINDOW // 2)
        squared = torch.view_as_real(error).square().sum(-1)
        weighted = torch.where(
            changed,
            self.lesion_weight * (squared + CONTRAST_WEIGHT * contrast.square()),
            torch.where(examples.head, squared, BACKGROUND_WEIGHT * squared),
        )
        return (weighted.mean((1, 2, 3)) + ERROR_FLOOR**2).log().mean() / 2

    @torch.no_grad()
    def errors(self, batches: list[Examples]) -> dict[str, float]:
        """The RMS error in the head and in changed lesions, where the foreground is about one."""
        squared = torch.cat([self._error(batch).abs().square() for batch in batches])
        return {
            f"{region}_error": float(squared[torch.cat([getattr(b, region) for b in batches])].mean().sqrt())
            for region in ("head", "changed")
        }

    def _error(self, examples: Examples) -> Tensor:
        guide = Guide(examples.guide, examples.valid) if self.network.config.n_guides else None
        image = self.network(
            examples.centred, SenseOperator(examples.maps, examples.mask), examples.noise_std, guide
        )
        return image - examples.target
