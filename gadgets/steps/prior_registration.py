"""Trying the candidates in turn: registration, the anatomy check and resampling."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from gadgets.context import Context
from gadgets.findings import Kind
from gadgets.items import Encoded, Guided, WithPriors
from gadgets.lggs_reconstruction import LggsReconstruction
from gadgets.report import PriorUse
from gadgets.steps.mean_subtraction import as_problem
from lggs_core.batches import one_thread
from lggs_core.errors import LggsError
from lggs_core.fourier import low_pass
from lggs_core.inference import run_networks
from lggs_core.kspace import to_volume
from lggs_core.network.model import Network
from lggs_core.normalisation import normalise_prior
from lggs_core.plausible import check_plausible
from lggs_core.registration import SAME_HEAD, match_score, register, register_voxel_grids, resample
from lggs_core.volume import Preview, Volume
from prior_store.choice import LONG_CHAIN, Candidate
from prior_store.store import PriorStore

WEAK_MATCH = 0.75
"""Halfway from the anatomy check's threshold to what one head usually scores; see docs/registration.md."""

LOW_COVERAGE = 0.9
LARGEST_TESTED_TURN_DEG = 15


def first_usable(
    item: WithPriors, method: str, solver: LggsReconstruction, context: Context
) -> Guided | Encoded:
    preview = item.encoded.preview
    if not item.encoded.measurement.reference.is_own:
        if context.is_rehearsal:  # such a preview needs every imaging line
            return item.encoded
        preview = _unaliased_preview(item.encoded, solver.unguided_network(context.device), context)
    refusals: list[str] = []
    for candidate in item.candidates:
        context.progress("Registration", 0, 1)
        kind: Kind = "mismatch"
        try:
            outcome = context.once(_guide, candidate, context.store, preview, method)
        except LggsError as unreadable:
            outcome, kind = str(unreadable), "store"
        context.progress("Registration", 1, 1)
        if not isinstance(outcome, str):
            guide, valid, use = outcome
            for note in notes_on(use):
                context.report.warn(note, "prior", "note")
            return Guided(encoded=item.encoded, guide=guide, valid=valid, prior=use)
        context.report.warn(f"PRIOR REFUSED: {outcome}", kind)
        refusals.append(outcome)
    return replace(item.encoded, unguided_because=refusals[0])


def _unaliased_preview(encoded: Encoded, network: Network, context: Context) -> Preview:
    """From the unguided network: beyond 3×, the noise in a linear image would fail the anatomy check."""
    solutions = run_networks(
        as_problem(encoded, context), network, None, partial(context.progress, "Preview")
    )
    image = to_volume(torch.cat([each.image for each in solutions]), encoded.measurement.frame.is_3d)
    window = (*encoded.preview.window[:2], torch.ones(image.shape[2]))  # the check needs a sharp readout
    return Preview(Volume(low_pass(image, window).abs(), encoded.preview.volume.grid), window)


def notes_on(prior: PriorUse) -> Iterator[str]:
    if prior.match_score < WEAK_MATCH:
        yield f"the prior only just passed the anatomy check (match {prior.match_score:.2f})"
    if prior.coverage < LOW_COVERAGE:
        yield f"the prior covers only {prior.coverage:.0%} of the head; the rest is unguided"
    if prior.rotation_deg > LARGEST_TESTED_TURN_DEG:
        yield (
            f"the head is turned {prior.rotation_deg:.0f}° from the prior; "
            f"registration was tested up to {LARGEST_TESTED_TURN_DEG}°"
        )
    if prior.generation >= LONG_CHAIN:
        yield (
            f"the prior ends a chain of {prior.generation} guided exams, "
            "and may repeat what they invented or missed"
        )


@one_thread()
def _guide(
    candidate: Candidate, store: PriorStore, preview: Preview, method: str
) -> tuple[Tensor, Tensor, PriorUse] | str:
    """The exam on the scan's grid and where it reaches, (z, y, x) each, and how it fitted; or why not."""
    info = candidate.info
    try:
        check_plausible(info.grid)  # registration takes memory by the millimetre
    except LggsError as error:
        return f"exam {info.id} cannot be registered: {error}"
    exam = store.load(info)
    prior = Volume(torch.tensor(exam.image), exam.grid)
    # Only a rigid fit lines up the cortex well enough to tell whose it is, whichever method guides.
    alignment = register(prior, preview)
    score = match_score(prior, preview, alignment)
    if not score >= SAME_HEAD:
        return (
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
