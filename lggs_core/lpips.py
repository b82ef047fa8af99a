"""LPIPS (Zhang et al., CVPR 2018), version 0.1 on VGG-16.

The packages that offer it need torchvision, which must match PyTorch's build; this needs only the weights.
"""

from importlib.metadata import distribution

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional as F

from lggs_core.errors import LggsError

BACKBONE = "timm/vgg16.tv_in1k"
HEADS = "torchmetrics/functional/image/lpips_models/vgg.pth"
STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
"""The numbers of VGG-16's convolutions, between its poolings."""

IMAGENET_MEAN, IMAGENET_STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


class Lpips:
    def __init__(self, device: torch.device) -> None:
        try:
            from huggingface_hub import hf_hub_download  # type: ignore[import-not-found, unused-ignore]

            heads = str(distribution("torchmetrics").locate_file(HEADS))
            backbone = hf_hub_download(BACKBONE, "model.safetensors")
        except ImportError as error:
            raise LggsError("LPIPS needs the extra `lpips`: pip install '.[lpips]' in a clone") from error
        except OSError as error:
            raise LggsError(f"LPIPS needs {BACKBONE} from Hugging Face, which cannot be fetched") from error
        weights = safetensors.torch.load_file(backbone) | torch.load(heads, "cpu", weights_only=True)
        self._weights = {k: v.to(device) for k, v in weights.items() if k.startswith(("features", "lin"))}
        self._device = device

    def __call__(self, image: np.ndarray, truth: np.ndarray) -> float:
        """The mean over the slices of (z, y, x) magnitudes, shown in grey from zero to the truth's peak."""
        pairs = torch.from_numpy(np.stack([image, truth], 1) / truth.max()).float().clamp(0, 1)
        return float(np.mean([self._distance(pair) for pair in pairs]))

    def _distance(self, pair: Tensor) -> float:
        features, distance = ((pair[:, None] - IMAGENET_MEAN) / IMAGENET_STD).to(self._device), 0.0
        for stage, layers in enumerate(STAGES):
            features = F.max_pool2d(features, 2) if stage else features
            for layer in layers:
                weight, bias = (self._weights[f"features.{layer}.{part}"] for part in ("weight", "bias"))
                features = F.conv2d(features, weight, bias, padding=1).relu()
            a, b = F.normalize(features, dim=1)
            distance += float(F.conv2d((a - b).square(), self._weights[f"lin{stage}.model.1.weight"]).mean())
        return distance
