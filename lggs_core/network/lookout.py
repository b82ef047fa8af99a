"""What the layers know beside the image and its code: the guide, its reach, and the steering."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from lggs_core.network.guide import Guide
from lggs_core.network.guide_fit import fit_guide
from lggs_core.network.steering import Steer, scan_cues
from lggs_core.network.terms import Outlook
from lggs_core.sense import SenseOperator

if TYPE_CHECKING:
    from lggs_core.network.model import Network


class Lookout:
    """Follows one pass of `network`, whose arguments it takes, and renews the outlook as the image clears."""

    def __init__(
        self,
        network: "Network",
        centred: Tensor,
        mean: Tensor,
        operator: SenseOperator,
        noise_std: Tensor,
        guide: Guide | None,
    ) -> None:
        self.network, self.mean = network, mean.flatten(0, 1)
        self.guide = guide and _for_sets(guide, centred.shape[1])
        if self.guide:  # a filter that overlaps the prior's border sees a false edge
            size = network.config.filter_size
            self.reach = (1 - F.max_pool2d((~self.guide.valid).to(noise_std), size, 2, size // 2)).log()
        self.steer = Steer()
        if network.steering:
            zero_filled = centred + operator.normal(mean.expand_as(centred))
            self.cues = scan_cues(zero_filled, operator.mask, noise_std).flatten(0, 1)

    def __call__(self, k: int, x: Tensor) -> Outlook | None:
        """The outlook from layer `k` on, given x (image, row, column); None if the last one still holds."""
        network, config, is_new = self.network, self.network.config, k == 0
        if self.guide and config.guide_fit and k == config.n_layers // 2:
            self.guide, is_new = fit_guide(self.guide, x), True
        if network.steering and k % config.steering_every == 0:
            turn, dtype = k // config.steering_every, network.fused or x.real.dtype
            self.steer, is_new = network.steering(turn, x, self.mean, self.guide, self.cues, dtype), True
        if not is_new:
            return None
        gain, trust = self.steer
        return Outlook(self.guide.slices, self.reach + trust, gain) if self.guide else Outlook(gain=gain)


def _for_sets(guide: Guide, n_sets: int) -> Guide:
    """One for each image. A second set's folded tissue lies elsewhere in the head, so it has no guide."""
    is_first = (torch.arange(n_sets, device=guide.valid.device) == 0)[:, None, None, None]
    return Guide(guide.slices.repeat_interleave(n_sets, 0), (guide.valid[:, None] & is_first).flatten(0, 1))
