"""Trying the candidates in turn: registration, the anatomy check and resampling."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from gadgets.context import Context
from gadgets.items import Encoded, Guided, WithPriors
from gadgets.report import PriorUse
from gadgets.steps.mean_subtraction import as_problem
from lggs_core.batches import one_thread
from lggs_core.errors import LggsError
from lggs_core.fourier import low_pass
from lggs_core.inference import run_networks
from lggs_core.kspace import to_volume
from lggs_core.network.weights import UNGUIDED, shipped_weights
from lggs_core.normalisation import normalise_prior
from lggs_core.registration import SAME_HEAD, match_score, register, register_voxel_grids, resample
from lggs_core.volume import Preview, Volume
from prior_store.choice import Candidate
from prior_store.store import PriorStore


def first_usable(item: WithPriors, method: str, context: Context) -> Guided | Encoded:
    preview = item.encoded.preview
    if not item.encoded.measurement.reference.is_own:
        if context.is_rehearsal:  # such a preview needs every imaging line
            return item.encoded
        preview = _unaliased_preview(item.encoded, context)
    refusals: list[str] = []
    for candidate in item.candidates:
        context.progress("Registration", 0, 1)
        try:
            guide, valid, use = context.once(_guide, candidate, context.store, preview, method)
            return Guided(encoded=item.encoded, guide=guide, valid=valid, prior=use)
        except LggsError as refusal:
            refusals.append(str(refusal))
            context.report.warn(f"PRIOR REFUSED: {refusal}")
        finally:
            context.progress("Registration", 1, 1)
    return replace(item.encoded, unguided_because=refusals[0])


def _unaliased_preview(encoded: Encoded, context: Context) -> Preview:
    """From the unguided network: beyond 3×, the aliasing in a SENSE image would fail the anatomy check."""
    network = shipped_weights(UNGUIDED).network_on(context.device)
    solutions = run_networks(
        as_problem(encoded, context), network, None, partial(context.progress, "Preview")
    )
    image = to_volume(torch.cat([each.image for each in solutions]), encoded.measurement.frame.is_3d)
    window = encoded.preview.window
    return Preview(Volume(low_pass(image, window).abs(), encoded.preview.volume.grid), window)


@one_thread()
def _guide(
    candidate: Candidate, store: PriorStore, preview: Preview, method: str
) -> tuple[Tensor, Tensor, PriorUse]:
    """The exam on the scan's grid and where it reaches, (z, y, x) each, and how it fitted."""
    info = candidate.info
    exam = store.load(info)
    prior = Volume(torch.tensor(exam.image), exam.grid)
    # Only a rigid fit lines up the cortex well enough to tell whose it is, whichever method guides.
    alignment = register(prior, preview)
    score = match_score(prior, preview, alignment)
    if not score >= SAME_HEAD:
        raise LggsError(
            f"exam {info.id} does not match this scan (score {score:.2f}, needs {SAME_HEAD}): "
            "it may show another person or another contrast, or too little of the same region"
        )
    if method == "voxel-grids":
        alignment = register_voxel_grids(prior, preview)
    image, valid = resample(prior, preview.volume.grid, alignment.transform)
    use = PriorUse(
        exam=info.id,
        date=info.date.isoformat() if info.date else None,
        chosen_because=candidate.reason,
        generation=info.generation,
        transform=alignment.transform.tolist(),
        rotation_deg=alignment.rotation_deg,
        shift_mm=alignment.shift_mm,
        match_score=score,
        coverage=alignment.coverage,
    )
    return normalise_prior(image, valid, preview), valid, use
