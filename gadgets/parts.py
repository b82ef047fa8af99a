"""Whole volumes from the parts in which they leave."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch

from gadgets.items import Image, Reconstruction
from lggs_core.volume import Volume

Part = TypeVar("Part", Image, Reconstruction)


def whole_images(images: Iterable[Image]) -> list[Image]:
    """Each with the findings of its last part."""
    whole = []
    for parts in _by_volume(images):
        pixels = np.concatenate([part.pixels for part in parts])
        grid = parts[0].grid.slices(0, len(pixels))
        whole.append(replace(parts[0], pixels=pixels, grid=grid, findings=parts[-1].findings))
    return whole


def whole_reconstructions(reconstructions: Iterable[Reconstruction]) -> list[Reconstruction]:
    whole = []
    for parts in _by_volume(reconstructions):
        data = torch.cat([part.volume.data for part in parts])
        whole.append(replace(parts[0], volume=Volume(data, parts[0].volume.grid.slices(0, len(data)))))
    return whole


def _by_volume(parts: Iterable[Part]) -> list[list[Part]]:
    """A gadget may give the parts of several series in turn."""
    volumes: list[list[Part]] = []
    latest: dict[object, list[Part]] = {}
    for part in parts:
        key = part.geometry.counters, getattr(part, "series", None)
        if part.first_slice == 0:
            latest[key] = []
            volumes.append(latest[key])
        latest[key].append(part)
    return volumes
