"""Commands that judge reconstructions."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lggs.commands.terminal import (
    DeviceOption,
    SettingsOption,
    SubjectOption,
    parse_settings,
    print_table,
    progress_bar,
    say,
)
from pipelines.evaluation.plan import Plan, Simulation


def evaluate(
    inputs: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...",
            help="Fully sampled raw files, their folders or a CSV manifest; "
            "or folders that hold visit1.nii.gz and visit2.nii.gz, whose k-space is then simulated.",
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="A new or empty folder.")
    ] = Path("lggs-evaluation"),
    rate: Annotated[list[int], typer.Option(metavar="N", help="Nominal; may be repeated.")] = [*Plan.rates],  # noqa: B006
    method: Annotated[
        list[str],
        typer.Option(
            metavar="[LABEL=]WHAT",
            help="zero-filled, unguided, guided, compressed-sensing, paper, FILE.safetensors or FILE.xml; "
            "may be repeated.",
        ),
    ] = [*Plan.methods],  # noqa: B006
    acs: Annotated[int, typer.Option(metavar="N", help="Central lines kept as well.")] = Plan.acs_lines,
    lesion_mm: Annotated[
        list[float], typer.Option(metavar="MM", help="Of the inserted lesions; may be repeated. 0: none.")
    ] = [*Plan.lesions_mm],  # noqa: B006
    slices: Annotated[
        int | None, typer.Option(metavar="N", help="Central slices. Default: all, or 12 if simulated in 2D.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Of the lesions and the simulation.")] = Plan.seed,
    lpips: Annotated[bool, typer.Option("--lpips", help="Add LPIPS; downloads VGG-16 once.")] = False,
    coils: Annotated[int | None, typer.Option(metavar="N", help="Simulated. Default: 12.")] = None,
    noise: Annotated[
        float | None, typer.Option(metavar="X", help="Simulated, relative to the foreground. Default: 0.02.")
    ] = None,
    thickness_mm: Annotated[
        float | None, typer.Option(metavar="MM", help="Merge the images' slices. Default: 3, but not in 3D.")
    ] = None,
    three_d: Annotated[bool, typer.Option("--three-d", help="Simulate 3D scans.")] = False,
    subject: SubjectOption = None,
    settings: SettingsOption = None,
    device: DeviceOption = "auto",
) -> None:
    """See what 4× to 16× would have made of fully sampled visits: error figures, lesions and pictures."""
    options = {"n_coils": coils, "noise": noise, "thickness_mm": thickness_mm, "is_3d": three_d or None}
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    plan = Plan(
        methods=tuple(method),
        rates=tuple(rate),
        acs_lines=acs,
        lesions_mm=() if lesion_mm == [0] else tuple(lesion_mm),
        n_slices=slices,
        seed=seed,
        lpips=lpips,
        simulation=Simulation(**given) if given else None,
    )
    with progress_bar() as progress:
        from pipelines.evaluation import study

        evaluation = study.evaluate(
            inputs,
            output,
            plan,
            settings=parse_settings(settings),
            subject=subject,
            device=device,
            progress=progress,
        )
    for heading, table in evaluation.tables.items():
        typer.echo(heading)
        print_table(table)
        typer.echo()
    for line in (*evaluation.notes, f"Wrote the figures, plots and pictures to {output}"):
        say(line)
