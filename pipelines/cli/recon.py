"""`lggs recon` and `lggs inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gadgets.findings import SUSPECT, worst_first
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
    write_json,
)

if TYPE_CHECKING:
    from pipelines.outputs.files import Format


def recon(
    scans: Annotated[
        list[Path],
        typer.Argument(
            metavar="SCAN...", help="ISMRMRD files, folders, CSV manifests, or - for an MRD stream."
        ),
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
        Path | None, typer.Option(metavar="FILE.json|FILE.html", help="How the images were made.")
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Subjects at once. Default: what cores and memory allow."),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster, over shared folders.")
    ] = None,
    ids_may_differ: Annotated[
        bool,
        typer.Option("--ids-may-differ", help="Let one subject have headers of different patient ids."),
    ] = False,
) -> None:
    """Reconstruct raw scans, guided by each subject's stored prior, and store them as priors."""
    from pipelines.cohort.manifest import is_manifest

    if report and report.suffix.lower() not in (".json", ".html"):
        raise LggsError("the report's name must end in .json or .html")
    page = report if report and report.suffix.lower() == ".html" else None
    is_cohort = len(scans) > 1 or scans[0].is_dir() or is_manifest(scans[0]) or bool(scheduler)
    if Path("-") in (*scans, output) and (is_cohort or page):
        raise LggsError("a stream (-) carries one scan, on this machine, and has no HTML report")
    if not is_cohort:
        _recon_one(
            scans[0],
            output,
            pipeline,
            store,
            subject,
            settings,
            device,
            output_format,
            report,
            page,
            ids_may_differ,
        )
        return

    from pipelines.cli.cohort import check_places, recon_cohort
    from pipelines.cohort.job import Job
    from pipelines.cohort.plan import list_scans
    from pipelines.cohort.spec import PipelineSpec
    from prior_store.store import PriorStore
    from prior_store.subjects import checked_subject

    listed = list_scans(scans, None if subject is None else checked_subject(subject), warn)
    check_places(output, report, scans)
    job = Job(
        spec=PipelineSpec.checked(pipeline, parse_settings(settings)),
        folder=output.resolve(),
        store=PriorStore(store).path.resolve(),
        format=output_format or "nifti",
        device=device,
        pages=page and page.with_name(f"{page.stem}_pages").resolve(),
    )
    recon_cohort(listed, job, output, report, n_jobs=jobs, scheduler=scheduler, ids_may_differ=ids_may_differ)


def _recon_one(
    scan: Path,
    output: Path,
    pipeline: str,
    store: Path | None,
    subject: str | None,
    settings: list[str] | None,
    device: str,
    output_format: "Format | None",
    report: Path | None,
    page: Path | None,
    ids_may_differ: bool,
) -> None:
    from pipelines.api import reconstruct
    from pipelines.loading.loader import load_pipeline
    from pipelines.online.pipes import PIPE, reconstruct_piped
    from pipelines.outputs.earlier import check_own_result
    from pipelines.outputs.files import ENDINGS, check_writable

    chain = load_pipeline(pipeline, parse_settings(settings))
    if report:
        check_writable(report, [scan])
    try:
        if output_format != "dicom" and output.is_dir() and scan != PIPE:
            output /= scan.stem + ENDINGS[output_format or "nifti"]
            check_own_result(scan, output, output_format or "nifti")
        if PIPE in (scan, output):
            made = reconstruct_piped(
                scan, output, chain, store, subject, device, output_format, ids_may_differ
            )
        else:
            with progress_bar() as progress:
                made = reconstruct(
                    scan,
                    output,
                    pipeline=chain,
                    store=store,
                    subject=subject,
                    ids_may_differ=ids_may_differ,
                    device=device,
                    output_format=output_format,
                    page=page,
                    progress=progress,
                ).report
    except LggsError as error:
        raise LggsError(f"{scan}: {error}") from error
    for finding in worst_first(made.findings):
        if finding.severity == "severe":
            typer.secho(f"{SUSPECT}: {printable(finding.sentence)}", fg="red", bold=True, err=True)
        elif finding.severity == "warning":
            warn(finding.sentence)
    typer.echo(printable(f"{output if made.volumes else scan}: {made.summary()}"), err=output == PIPE)
    if report and not page:
        write_json(report, made.as_dict())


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
