"""What training minimises, and what validation reports."""

import torch
from torch import Tensor, nn

from lggs_core.network.guide import Guide
from lggs_core.network.model import Network
from lggs_core.sense import SenseOperator
from lggs_core.training.examples import Examples

BACKGROUND_WEIGHT = 0.3


class Objective(nn.Module):
    """The root mean square complex error of each example, with changed lesions weighted up."""

    def __init__(self, network: Network, lesion_weight: float) -> None:
        super().__init__()
        self.network, self.lesion_weight = network, lesion_weight

    def forward(self, *fields: Tensor) -> Tensor:
        """Takes the fields of `Examples` one by one, as a CUDA graph needs them."""
        examples = Examples(*fields)
        weight = torch.where(
            examples.changed, self.lesion_weight, torch.where(examples.head, 1, BACKGROUND_WEIGHT)
        )
        return (weight * self._squared_error(examples)).mean((1, 2, 3)).sqrt().mean()

    @torch.no_grad()
    def errors(self, batches: list[Examples]) -> dict[str, float]:
        """The RMS error in the head and in changed lesions, where the foreground is about one."""
        squared = torch.cat([self._squared_error(batch) for batch in batches])
        return {
            f"{region}_error": float(squared[torch.cat([getattr(b, region) for b in batches])].mean().sqrt())
            for region in ("head", "changed")
        }

    def _squared_error(self, examples: Examples) -> Tensor:
        guide = Guide(examples.guide, examples.valid) if self.network.config.n_guides else None
        image = self.network(
            examples.centred, SenseOperator(examples.maps, examples.mask), examples.noise_std, guide
        )
        return torch.view_as_real(image - examples.target).square().sum(-1)
