"""What a run reports about examples that it never trains on."""

import torch
from torch import Tensor

from lggs_core.network.model import Network
from lggs_core.training.examples import Examples, concatenate
from lggs_core.training.objective import reconstruct

N_SHOWN = 12
WHITE, ERROR_GAIN = 2, 5


@torch.no_grad()
def validate(network: Network, batches: list[Examples]) -> tuple[dict[str, float], Tensor]:
    """The RMS error in the head and in changed lesions, where the foreground is about one, and a picture."""
    images, examples = torch.cat([reconstruct(network, batch) for batch in batches]), concatenate(batches)
    squared = (images - examples.target).abs().square()
    regions = {"head_error": examples.head, "changed_error": examples.changed}
    errors = {name: float(squared[where].mean().sqrt()) for name, where in regions.items() if where.any()}
    return errors, contact_sheet(examples, images)


def contact_sheet(examples: Examples, images: Tensor) -> Tensor:
    """(row, column), 0 to 1. A column an example: its input, guide, result, target and error."""
    middle = examples.guide.shape[1] // 2
    guide = examples.guide[:, middle : middle + 1] + examples.mean * examples.valid[:, middle : middle + 1]
    rows = [
        examples.centred + examples.mean,
        *[guide] * bool(guide.numel()),
        images + examples.mean,
        examples.target + examples.mean,
        ERROR_GAIN * (images - examples.target),
    ]
    shown = slice(None, None, max(1, len(images) // N_SHOWN))
    sheet = torch.cat([torch.cat(row[shown, 0][:N_SHOWN].unbind(), 1) for row in rows])
    return (sheet.abs() / WHITE).clamp(0, 1).cpu()
