"""The result in plain text: the main figures, and what a reader must know about them."""

from collections.abc import Sequence
from statistics import fmean

from lggs_core.intervals import FEWEST_PEOPLE, Estimate
from pipelines.evaluation.plan import Plan, Simulation
from pipelines.evaluation.scoring import Score
from pipelines.evaluation.tables import RATIO, Summary, data_of, differences, group_of, means

FEW_PEOPLE = 10
Table = list[tuple[str, ...]]


def heading(scores: Sequence[Score], group: str) -> str:
    cases = {score.case.name: score.case for score in scores if group_of(score.case) == group}.values()
    n_people = len({case.person for case in cases})
    return (
        f"{group.capitalize()}, {data_of(cases)}: {len(cases)} {'case' if len(cases) == 1 else 'cases'} "
        f"of {n_people} {'person' if n_people == 1 else 'people'}"
    )


def main_tables(scores: Sequence[Score], plan: Plan) -> dict[str, Table]:
    """A table for each group, under its heading. Each method is compared with the one above it."""
    cells: dict[tuple[str, int, str], dict[str, Summary]] = {}
    for each in means(scores):
        cells.setdefault((each.group, each.rate, each.method), {})[each.figure] = each
    ratios = {
        (each.group, each.rate, each.method, each.against): each.estimate
        for each in differences(scores)
        if each.figure == RATIO
    }
    sizes = [f"{size:g}" for size in plan.lesions_mm]
    lesion_titles = [*(f"Kept {size} mm" for size in sizes), "Ghost"] * bool(sizes)
    titles = "Rate (effective)", "Method", "Head NRMSE", "Ratio to the above", "PSNR", "SSIM", *lesion_titles
    tables: dict[str, Table] = {}
    above = None
    for (group, rate, method), cell in cells.items():
        error, ratio = cell["nrmse_head"], ratios.get((group, rate, method, above))
        lesions = [*(_mean(cell, f"kept_{size}mm", ".0%") for size in sizes), _mean(cell, "ghost", ".1%")]
        row = (
            f"{rate}× ({error.effective_rate:.1f}×)",
            method,
            _with_interval(error.estimate, ".1%"),
            _with_interval(ratio, ".2f") if ratio else "",
            _mean(cell, "psnr_head", ".1f") + " dB",
            _mean(cell, "ssim_head", ".3f"),
            *lesions * bool(sizes),
        )
        tables.setdefault(heading(scores, group), [titles]).append(row)
        above = method
    return tables


def notes(scores: Sequence[Score], plan: Plan) -> list[str]:
    said = [f"Undersampled after the fact, with {plan.acs_lines} ACS lines."]
    if noise := sorted(score.reference_noise for score in scores if score.reference_noise):
        span = " to ".join(dict.fromkeys(f"{level:.1%}" for level in (noise[0], noise[-1])))
        said.append(
            f"The reference is the fully sampled image, with noise of about {span} of the head's signal. "
            "A perfect, noise-free image would score that NRMSE, so errors near it cannot rank methods."
        )
    else:
        simulation = plan.simulation or Simulation()
        said.append(
            f"K-space is simulated from the images: {'3D' if simulation.is_3d else '2D'}, "
            f"{simulation.n_coils} coils, {100 * simulation.noise:g}% noise, seed {plan.seed}."
        )
    if plan.lesions_mm:
        said.append(
            "Lesions are simulated. Kept is the share of a new one's contrast; ghost, of a vanished one's."
        )
    n_people = {each.group: each.estimate.n_people for each in means(scores) if each.figure == "nrmse_head"}
    for group, n in n_people.items():
        if n < FEWEST_PEOPLE:
            said.append(
                f"Too few people for confidence intervals of the {group}: {n}, of {FEWEST_PEOPLE} needed."
            )
        else:
            caution = " So few give only a rough interval." * (n < FEW_PEOPLE)
            said.append(f"Brackets hold 95% confidence intervals over the {n} people with {group}.{caution}")
    return said


def _mean(cell: dict[str, Summary], start: str, form: str) -> str:
    values = [each.estimate.mean for figure, each in cell.items() if figure.startswith(start)]
    return format(fmean(values), form) if values else "-"


def _with_interval(estimate: Estimate, form: str) -> str:
    interval = "" if estimate.low is None else f" [{estimate.low:{form}}, {estimate.high:{form}}]"
    return f"{estimate.mean:{form}}{interval}"
