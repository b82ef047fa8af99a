"""Prescans, kept like noise for the later scans whose headers name them."""

import datetime
import hashlib
import json
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save

from gadgets.noise_whitening.store import coil_order, full_id, stored_path
from gadgets.scan.context import Context
from gadgets.scan.header import Header
from lggs_core.errors import LggsError
from lggs_core.geometry import Grid
from lggs_core.shading.prescan import Prescan
from prior_store.files import publish

FOLDER, VERSION = "prescans", 1
KEPT = datetime.timedelta(days=7)


def save_prescan(prescan: Prescan, table: list[float], context: Context) -> None:
    header = context.header
    if not (path := stored_path(header.measurement_id, context, FOLDER)):
        raise LggsError("has no measurementID of its own")
    facts = {
        "version": VERSION,
        "affine": prescan.grid.affine.tolist(),
        "table": table,
        "coil_names": header.coil_names,
        "date": header.date and header.date.isoformat(),
        "visit": _visit(header, header.measurement_id),
    }
    tensors = {"array": torch.view_as_real(prescan.array.contiguous()), "body": prescan.body.contiguous()}
    _forget_old(path.parent)
    publish(path, save(tensors, {"prescan": json.dumps(facts)}), replace=True)
    context.report.stored.append("prescan")


def load_prescan(n_coils: int, context: Context) -> tuple[Prescan, list[float]]:
    """The one that the header names, in the order of this scan's coils, and its table position."""
    header = context.header
    named = full_id(header.prescan_measurement_id, header)
    if not (path := stored_path(named, context, FOLDER)) or not path.exists():
        raise LggsError("is not in the store; run its adjustment scan first")
    with safe_open(path, "pt") as file:
        facts = json.loads(file.metadata()["prescan"])
        if facts["version"] != VERSION:
            raise LggsError("was stored by another version")
        array, body = torch.view_as_complex(file.get_tensor("array")), file.get_tensor("body")
    for name, value in _visit(header, named).items():
        if facts["visit"].get(name, value) != value:
            raise LggsError(f"is of another {name}")
    array = array[coil_order(facts, len(array), header, n_coils)]
    return Prescan(array, body, Grid(tuple(body.shape), np.array(facts["affine"]))), facts["table"]


def _forget_old(folder: Path) -> None:
    """A prescan shows a head and is of no use after its day, so none is kept for long."""
    for path in folder.glob("*.safetensors"):
        with suppress(FileNotFoundError):  # another scan may be at it too
            if time.time() - path.stat().st_mtime > KEPT.total_seconds():
                path.unlink()


def _visit(header: Header, salt: str | None) -> dict[str, str]:
    """What both headers must agree on, if they give it. It is hashed with an id that the store lacks."""
    known = {
        "patient": header.patient_id,
        "patient position": header.patient_position,
        "frame of reference": header.frame_of_reference_uid,
    }
    return {
        name: hashlib.sha256(f"{salt} {each}".encode()).hexdigest() for name, each in known.items() if each
    }
