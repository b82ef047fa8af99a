"""`lggs recon` and `lggs inspect`."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from lggs_core.errors import LggsError
from pipelines.cli.terminal import (
    DeviceOption,
    SettingsOption,
    StoreOption,
    SubjectOption,
    parse_settings,
    print_table,
    printable,
    progress_bar,
    warn,
)


def recon(
    scans: Annotated[
        list[Path],
        typer.Argument(metavar="SCAN...", help="ISMRMRD files, folders of them, or - for an MRD stream."),
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="OUT", help=".h5, .nii, .nii.gz, .png or - (a stream); or a folder."
        ),
    ],
    pipeline: Annotated[
        str,
        typer.Option(metavar="NAME|FILE.xml", help="lggs, paper, unguided, compressed-sensing, or your own."),
    ] = "lggs",
    store: StoreOption = None,
    subject: SubjectOption = None,
    settings: SettingsOption = None,
    device: DeviceOption = "auto",
    output_format: Annotated[
        Literal["mrd", "nifti", "png", "dicom"] | None,
        typer.Option("--format", help="For a folder as OUT. Default: by OUT's ending, or nifti."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="How the images were made.")
    ] = None,
) -> None:
    """Reconstruct raw scans, guided by each subject's stored prior, and store them as priors."""
    from pipelines.api import reconstruct
    from pipelines.batch import plan_batch
    from pipelines.loading.loader import load_pipeline
    from pipelines.online.pipes import PIPE, reconstruct_piped
    from pipelines.outputs.files import check_writable
    from prior_store.exporting import staged

    chain = load_pipeline(pipeline, parse_settings(settings))
    is_batch = len(scans) > 1 or scans[0].is_dir()
    if is_batch and PIPE in (*scans, output):
        raise LggsError("a stream (-) carries one scan")
    if report and report.suffix.lower() != ".json":
        raise LggsError("the report's name must end in .json")
    into_folder = is_batch or (output_format != "dicom" and output.is_dir() and scans != [PIPE])
    jobs = plan_batch(scans, output, output_format, subject) if into_folder else [(scans[0], output)]
    if report:
        check_writable(report, scans)

    reports: dict[str, dict[str, Any]] = {}
    for scan, target in jobs:
        try:
            if PIPE in (scan, target):
                made = reconstruct_piped(scan, target, chain, store, subject, device, output_format)
            else:
                with progress_bar() as progress:
                    made = reconstruct(
                        scan,
                        target,
                        pipeline=chain,
                        store=store,
                        subject=subject,
                        device=device,
                        output_format=output_format,
                        progress=progress,
                    ).report
        except LggsError as error:
            if not is_batch:
                raise LggsError(f"{scan}: {error}") from error
            typer.echo(printable(f"error: {scan}: {error}"), err=True)
            reports[target.name] = {"error": str(error)}
            continue
        for warning in made.warnings:
            warn(f"{scan}: {warning}" if is_batch else warning)
        typer.echo(printable(f"{target if made.volumes else scan}: {made.summary()}"), err=target == PIPE)
        reports[target.name] = made.as_dict()

    if report:
        with staged(report) as temporary:
            temporary.write_text(json.dumps(reports if is_batch else reports[target.name], indent=2) + "\n")
    if n_failed := sum("error" in each for each in reports.values()):
        raise LggsError(f"{n_failed} of {len(jobs)} scans failed")


def inspect(
    scan: Annotated[Path, typer.Argument(metavar="SCAN", help="An ISMRMRD file.")],
    store: StoreOption = None,
    subject: SubjectOption = None,
) -> None:
    """Describe a raw scan and the prior that it would get, without reconstructing or storing."""
    from pipelines.inspection import inspect_scan

    try:
        print_table(inspect_scan(scan, store, subject))
    except LggsError as error:
        raise LggsError(f"{scan}: {error}") from error
