"""The paper's experiments at compact size: train every form on equally many examples, then score them.

The same command goes on after an interruption. It needs `bart` on the PATH.

Scans have 12 simulated coils and 2% noise, all priors are registered rigidly, and BART gets the best of four
weights. Guides and similarities are compared at 8×. The figures in docs/experiments.md are of the pairs
ms03_FLAIR, ms12_T1w, oasis1003_T1w and oasis1004_T1w.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.paper.experiments import EXPERIMENTS, run_experiments
from benchmarks.paper.forms import FORMS, slug, trained
from lggs_core.device import pick_device
from lggs_core.errors import LggsError
from lggs_core.network.model import Network
from lggs_core.network.weights import SHIPPED
from lggs_core.training.recipe import read_recipe
from pipelines.evaluation import summary, tables
from pipelines.evaluation.image_pairs import find_pairs
from pipelines.evaluation.scoring import Score
from pipelines.outputs.spreadsheet import write_csv


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("brains", type=Path, help="the folder of NIfTI heads to train on")
    parser.add_argument("pairs", type=Path, help="real pairs of visits, as `lggs evaluate` takes them")
    parser.add_argument("-o", "--output", type=Path, default=Path("runs/paper"))
    parser.add_argument(
        "--examples", type=int, default=8000, help="that each form trains on, repeats included"
    )
    parser.add_argument("--slices", type=int, default=8, help="of each pair, that are scored")
    parser.add_argument(
        "--sources", type=Path, default=SHIPPED / "paper.yaml", help="a recipe, for its `training`"
    )
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    if not shutil.which("bart"):
        raise LggsError("BART is not on the PATH")
    if not (pairs := find_pairs(options.pairs)):
        raise LggsError(f"{options.pairs} holds no pair of visits")

    output, device, sources = (
        options.output,
        pick_device(options.device),
        read_recipe(options.sources).training,
    )
    networks = {
        name: trained(name, sources, options.brains, options.examples, output, device) for name in FORMS
    }
    page = ["# The paper's experiments", *_training(networks, options.examples, output)]
    for title, scores in run_experiments(networks, pairs, options.slices, output / "scores", device).items():
        page += _results(title, scores)
        write_csv(output / f"{slug(title)}-cases.csv", tables.case_rows(scores))
        for name, summaries in (("means", tables.means(scores)), ("differences", tables.differences(scores))):
            write_csv(output / f"{slug(title)}-{name}.csv", [each.row() for each in summaries])
    (output / "results.md").write_text("\n\n".join(page) + "\n", "utf-8")
    print(f"Wrote {output / 'results.md'}")


def _training(networks: dict[str, Network], n_examples: int, output: Path) -> Iterator[str]:
    yield (
        f"Each form trained once, on {n_examples} simulated examples, so the intervals cover the people "
        "but not the luck of training. LGGS has a complex guide of three slices and the phase-invariant "
        "similarity. The pairs are magnitudes, and their simulated phase does not repeat between visits."
    )
    rows = [("Form", "Parameters", "Seconds a step")]
    for name, network in networks.items():
        last = json.loads((output / slug(name) / "log.jsonl").read_text().splitlines()[-1])
        n_parameters = sum(p.numel() for p in network.parameters() if p.requires_grad)
        rows.append((name, f"{n_parameters:,}", f"{last['seconds'] / last['step']:.2f}"))
    yield _markdown(rows)


def _results(title: str, scores: list[Score]) -> Iterator[str]:
    for heading, table in summary.main_tables(scores, EXPERIMENTS[title]).items():
        yield f"## {title}\n\n{heading}. {' '.join(summary.notes(scores, EXPERIMENTS[title]))}"
        yield _markdown(table)
    rows = [("Rate (effective)", "Method", "Its NRMSE over that of LGGS, paired")]
    for each in tables.differences(sorted(scores, key=lambda score: score.method != "LGGS")):
        if (each.against, each.figure) == ("LGGS", tables.RATIO):
            mean, low, high, _ = each.estimate
            ratio = f"{mean:.3f}" + ("" if low is None else f" [{low:.3f}, {high:.3f}]")
            rows.append((f"{each.rate}× ({each.effective_rate:.1f}×)", each.method, ratio))
    yield _markdown(rows)
    if refused := [
        f"{score.case.name} ({score.method}, {score.rate}×)" for score in scores if score.fell_back
    ]:
        yield f"The anatomy check refused these priors, so they count unguided: {', '.join(refused)}."


def _markdown(rows: Sequence[tuple[str, ...]]) -> str:
    titles, *rest = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (titles, ["---"] * len(titles), *rest))


if __name__ == "__main__":
    try:
        main()
    except LggsError as error:
        sys.exit(f"error: {error}")
