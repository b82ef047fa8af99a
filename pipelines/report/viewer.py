"""Volumes as the page's script takes them: bytes, and how to walk through them for each view."""

import base64
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from lggs_core.geometry import Grid
from lggs_core.metrics import tissue_level
from prior_store.upright import side, slice_normal, upright

WHITE_PERCENTILE = 99.9
CHANGE_RANGE = 0.5
"""The disagreement at either end of its colours, as a share of the tissue's median."""

FEWEST_TO_RESLICE = 8
_PLANES = ("Sagittal", "Coronal", "Axial")


def as_bytes(layers: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Real (z, y, x) layers from 0 to 255. Greys share one window; a disagreement of zero is 128."""
    image = layers["image"]
    white = _white(image)
    scaled = {name: layer / _white(layer) for name, layer in layers.items()}
    for name in layers.keys() & {"series unguided", "series prior"}:
        scaled[name] = layers[name] / white
    if "series change" in layers:
        scaled["series change"] = (128 + 127 * layers["series change"] / CHANGE_RANGE) / 255
    if "prior" in layers:
        reach = scaled["reach"] = layers["reach"] > 0.5
        # Equal means where both exist, since the scanner's gain differs between visits.
        gain = image[reach].sum() / (layers["prior"][reach].sum() or 1)
        scaled["prior"] = layers["prior"] * (gain / white)
    if "reliance" in layers:
        scaled["reliance"] = layers["reliance"]
    if "disagreement" in layers:
        tissue = tissue_level(image) or 1
        scaled["disagreement"] = (128 + 127 * layers["disagreement"] / (CHANGE_RANGE * tissue)) / 255
    return {name: np.rint(255 * np.clip(layer, 0, 1)).astype(np.uint8) for name, layer in scaled.items()}


def _white(values: np.ndarray) -> float:
    return float(np.percentile(values, WHITE_PERCENTILE) or values.max() or 1)


def packed(values: np.ndarray) -> str:
    """Without loss, which could blur a lesion: each byte's step from the one before, deflated."""
    steps = np.diff(values.ravel(), prepend=np.uint8(0))
    return base64.b64encode(zlib.compress(steps.tobytes(), 3)).decode()


def views(grid: Grid, is_oriented: bool) -> list[dict[str, Any]]:
    """The acquired slices, and the two planes across them, each hung as a radiologist would hang it."""
    found: list[dict[str, Any]] = []
    for axes in [(0, 1, 2), (1, 0, 2), (2, 0, 1)][: 3 if grid.shape[0] >= FEWEST_TO_RESLICE else 1]:
        turned = Grid(tuple(grid.shape[axis] for axis in axes), grid.affine[:, [*axes, 3]])
        _, hung = upright(np.broadcast_to(0, turned.shape), turned)
        to_index = np.rint(np.linalg.solve(grid.affine, hung.affine))[:3].astype(int)
        *strides, start = ([grid.shape[1] * grid.shape[2], grid.shape[2], 1] @ to_index).tolist()
        down, right = hung.directions[1:]
        name = _PLANES[np.abs(slice_normal(hung)).argmax()] if is_oriented else f"Plane {len(found) + 1}"
        found.append(
            {
                "name": name,
                "shape": hung.shape,
                "start": start,
                "strides": strides,
                "spacing_mm": hung.spacing_mm.tolist(),
                "affine": hung.affine[:3].tolist() if is_oriented else None,
                "sides": [side(to) if is_oriented else "?" for to in (-down, right, down, -right)],
            }
        )
    return found
