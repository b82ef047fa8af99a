"""Both error rates of the anatomy check.

    python -m benchmarks.anatomy_check --brains BRAINS    simulated follow-ups; sets the threshold
    python -m benchmarks.anatomy_check --pairs PAIRS      real follow-ups; confirms it

BRAINS holds STUDY_PERSON_CONTRAST.nii.gz. PAIRS holds folders PERSON_CONTRAST, each with visit1.nii.gz and
visit2.nii.gz. The anatomy is real; shading, phase, noise, lesions and the calibration band are simulated.

A simulated follow-up is the same volume, moved, distorted by about 0.5 mm, with another contrast curve, a
fine texture, up to eight lesions of 5 to 20 mm and 2% to 20% of noise. Its prior has 3 mm or 5 mm slices, or
1.6 mm voxels, and every second one is corrected for gradient distortion.
Strangers are real: another person in the same contrast, put in the same place. Trials share people, so they
are not independent. The table has a row for each protocol, and docs/registration.md quotes their sum.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.registration import (
    HEAD,
    SLAB,
    SLICE,
    Protocol,
    acquired,
    earlier_visit,
    load,
    low_res,
    motion,
    render,
    smooth_field,
    ventricles_mm,
    with_lesions,
)
from lggs_core.geometry import Grid
from lggs_core.registration import SAME_HEAD, match_score, register
from lggs_core.simulation.fields import log_uniform
from lggs_core.volume import LowResImage, Volume

VOLUME = Protocol((112, 144, 144), (1.6, 1.6, 1.6), is_3d=True, sagittal=True)
PROTOCOLS = {
    "12 slices, 32 ACS lines": replace(SLAB, n_acs=32),
    "12 slices, 24 ACS lines": SLAB,
    "12 slices, 12 ACS lines": replace(SLAB, n_acs=12),
    "12 sagittal slices, 24 ACS lines": Protocol((12, 256, 256), sagittal=True),
    "one slice, 24 ACS lines": SLICE,
    "one slice, 12 ACS lines": replace(SLICE, n_acs=12),
    "3D, 24×24 ACS lines": VOLUME,
    "3D, 12×12 ACS lines": replace(VOLUME, n_acs=12),
}
EARLIER_PROTOCOLS = (HEAD, Protocol((32, 208, 256), (5, 1, 1)), VOLUME)
KINDS = ("same head", "stranger", "mirrored", "other contrast")


@dataclass(frozen=True)
class Trial:
    protocol: str
    kind: str
    prior: Volume
    scan: LowResImage


def mirrored(volume: Volume) -> Volume:
    """Left and right exchanged about the volume's centre, as a wrong header would."""
    flip = np.diag([-1.0, 1, 1, 1])
    flip[0, 3] = 2 * volume.grid.centre_mm[0]
    return Volume(volume.data, Grid(volume.grid.shape, flip @ volume.grid.affine))


def placed_like(volume: Volume, other: Volume) -> Volume:
    """`volume` moved to where `other` lies, so that position gives nothing away."""
    return Volume(volume.data, Grid.centred(volume.grid.shape, volume.grid.steps_mm, other.grid.centre_mm))


def simulated_follow_up(head: Volume, protocol: Protocol, rng: np.random.Generator) -> LowResImage:
    """Moved, distorted, with new lesions, a changed contrast curve and a fine texture of its own."""
    centre_mm = ventricles_mm(head) + rng.uniform(-1, 1, 3) * [20, 10, 25]
    transform = motion(rng, centre_mm, max_deg=10, max_mm=30)
    grid = protocol.grid(np.linalg.solve(transform, [*centre_mm, 1])[:3])
    warp_mm = 0.5 * torch.stack([smooth_field(rng, grid.shape, 5) for _ in range(3)], dim=-1)
    image = render(head, grid, transform, warp_mm).clamp(min=0) ** rng.uniform(0.7, 1.4)
    image *= 1 + 0.04 * smooth_field(rng, grid.shape, 64)
    image = with_lesions(image, grid, rng, n_lesions=min(8, 1 + grid.shape[0] // 2))
    return low_res(acquired(image, grid, rng, log_uniform(rng, 0.02, 0.2)), protocol.n_acs, protocol.is_3d)


def real_follow_up(head: Volume, protocol: Protocol, rng: np.random.Generator) -> LowResImage:
    """The second visit on the nearest grid with the protocol's size and orientation, with new lesions."""
    grid = protocol.grid(ventricles_mm(head))
    tilt = head.grid.directions[::-1].T
    grid = Grid.centred(grid.shape, grid.steps_mm @ (tilt * np.sign(tilt.diagonal())).T, grid.centre_mm)
    image = with_lesions(render(head, grid, np.eye(4)), grid, rng, min(8, 1 + grid.shape[0] // 2))
    return low_res(acquired(image, grid, rng), protocol.n_acs, protocol.is_3d)


def brain_trials(folder: Path, every: int) -> Iterator[Trial]:
    """A stranger is the next person of the same study and contrast: the same scanner and protocol."""
    rng = np.random.default_rng(0)
    names = {path: path.name.split(".")[0].split("_") for path in sorted(folder.glob("*.nii*"))}
    for i, (path, (study, person, contrast)) in enumerate(list(names.items())[::every]):
        peers = [other for other, (s, _, c) in names.items() if (s, c) == (study, contrast)]
        others = [other for other, (s, p, c) in names.items() if (s, p) == (study, person) and c != contrast]
        stranger = peers[(peers.index(path) + 1) % len(peers)]
        head, earlier = load(path), EARLIER_PROTOCOLS[i % len(EARLIER_PROTOCOLS)]
        own = earlier_visit(head, earlier, rng, unwarped=i % 2 == 1)
        wrong = [("other contrast", other) for other in others] + [("stranger", stranger)] * (len(peers) > 1)
        priors = [("same head", own), ("mirrored", mirrored(own))]
        priors += [(kind, placed_like(earlier_visit(load(at), earlier, rng), own)) for kind, at in wrong]
        for name, protocol in PROTOCOLS.items():
            scan = simulated_follow_up(head, protocol, rng)
            yield from (Trial(name, kind, prior, scan) for kind, prior in priors)


def pair_trials(folder: Path) -> Iterator[Trial]:
    """Every second visit against every first one, but for strangers in another contrast."""
    rng = np.random.default_rng(0)
    visits = {pair: load(pair / "visit1.nii.gz") for pair in sorted(folder.iterdir())}
    visits = {pair: acquired(visit.data, visit.grid, rng) for pair, visit in visits.items()}
    kinds = {(True, True): "same head", (False, True): "stranger", (True, False): "other contrast"}
    for pair, own in visits.items():
        priors = [("mirrored", mirrored(own))]
        for other, visit in visits.items():
            person, contrast = (
                a == b for a, b in zip(pair.name.split("_"), other.name.split("_"), strict=True)
            )
            if person or contrast:
                priors.append((kinds[person, contrast], visit if person else placed_like(visit, own)))
        head = load(pair / "visit2.nii.gz")
        for name, protocol in PROTOCOLS.items():
            scan = real_follow_up(head, protocol, rng)
            yield from (Trial(name, kind, prior, scan) for kind, prior in priors)


def summary(kind: str, scores: list[float]) -> str:
    if not scores:
        return ""
    n_accepted = sum(score >= SAME_HEAD for score in scores)
    if kind == "same head":
        return f"{len(scores) - n_accepted} of {len(scores)} ({min(scores):.2f})"
    return f"{n_accepted} of {len(scores)} ({max(scores):.2f})"


def report(trials: Iterator[Trial]) -> None:
    scores: dict[tuple[str, str], list[float]] = defaultdict(list)
    for trial in trials:
        score = match_score(trial.prior, trial.scan, register(trial.prior, trial.scan))
        scores[trial.protocol, trial.kind].append(score)
        scores["all", trial.kind].append(score)
    print(f"Errors at the threshold {SAME_HEAD}; in brackets, the worst score")
    print("| Scan | Same head refused | Stranger accepted | Mirrored accepted | Other contrast accepted |")
    print("|---" * 5 + "|")
    for name in (*PROTOCOLS, "all"):
        print(f"| {name} | {' | '.join(summary(kind, scores[name, kind]) for kind in KINDS)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--brains", type=Path)
    source.add_argument("--pairs", type=Path)
    parser.add_argument("--every", type=int, default=1, help="follow up only every n-th brain")
    args = parser.parse_args()
    report(pair_trials(args.pairs) if args.pairs else brain_trials(args.brains, args.every))


if __name__ == "__main__":
    main()
