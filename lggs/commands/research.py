"""`lggs demo` and `lggs simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from lggs.commands.terminal import DeviceOption, parse_date, print_table, progress_bar
from lggs_core.errors import LggsError
from prior_store.files import staged


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="For the figure and the two raw files.")
    ] = Path("lggs-demo"),
    device: DeviceOption = "auto",
) -> None:
    """Simulate two visits with a new lesion, reconstruct them, and draw the result."""
    with progress_bar() as progress:
        from lggs.demo import run_demo
        from pipelines.outputs.files import make_folder

        scores = run_demo(make_folder(output), device, progress)
    print_table([(name, str(score)) for name, score in scores.items()])
    typer.echo(f"Wrote {output / 'demo.png'}. The data are simulated.")


def simulate(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="SCAN.h5", help="The raw file to write.")],
    volume: Annotated[
        Path | None,
        typer.Argument(
            metavar="[VOLUME.nii.gz]", help="Read out along its first axis. Default: a generated head."
        ),
    ] = None,
    acceleration: Annotated[int, typer.Option(help="Nominal; the ACS lines come on top.")] = 1,
    acs: Annotated[int, typer.Option(min=0, help="Central lines along each phase direction.")] = 24,
    coils: int = 12,
    noise: Annotated[float, typer.Option(help="Of a sample, relative to the foreground.")] = 0.02,
    three_d: Annotated[bool, typer.Option("--three-d", help="Encode the third axis too.")] = False,
    slices: Annotated[
        int | None, typer.Option(min=1, max=512, help="Central slices. Default: all, or 12.")
    ] = None,
    subject: Annotated[str | None, typer.Option(metavar="ID", help="The header's patient id.")] = None,
    date: Annotated[str | None, typer.Option(metavar="YYYY-MM-DD")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of coils, phase and noise; give each visit its own.")] = 0,
    person: Annotated[int, typer.Option(min=0, help="Which head to generate.")] = 0,
    lesion_mm: Annotated[float, typer.Option(min=0, help="A lesion in the generated head.")] = 0,
    turn_deg: Annotated[float, typer.Option(help="Turn the generated head in the slice plane.")] = 0,
    truth: Annotated[
        Path | None, typer.Option(metavar="FILE.nii.gz", help="Also write the true image.")
    ] = None,
) -> None:
    """Write a simulated multi-coil ISMRMRD scan of a NIfTI volume or of a generated head."""
    import torch

    from lggs_core.fourier import resize
    from lggs_core.geometry import Grid
    from lggs_core.nifti import make_nifti, read_nifti
    from lggs_core.simulation.head import Head, axial_grid
    from lggs_core.simulation.scanner import Protocol, acquire
    from lggs_core.volume import Volume
    from pipelines.outputs.files import check_output
    from pipelines.simulated_scan import write_scan

    protocol = Protocol(
        acceleration=acceleration, acs_lines=acs, n_coils=coils, noise=noise, is_3d=three_d, seed=seed
    )
    day = parse_date(date)
    if output.exists():
        raise LggsError(f"{output} exists, and may be real raw data: remove it first")
    if truth:
        check_output(truth, "nifti", [volume] if volume else [])
    if volume is None:
        head = Head(seed=person, lesion_mm=lesion_mm, turn_deg=(0, 0, turn_deg))
        image = head.sample(axial_grid(slices or 64, 1) if three_d else axial_grid(slices or 12))
    elif person or lesion_mm or turn_deg:
        raise LggsError("--person, --lesion-mm and --turn-deg apply to the generated head only")
    else:
        pixels, grid, _ = read_nifti(volume)
        shape = (min(slices or len(pixels), len(pixels)), *grid.shape[1:])
        image = Volume(
            resize(torch.from_numpy(pixels), shape), Grid.centred(shape, grid.steps_mm, grid.centre_mm)
        )
    with staged(output) as temporary:
        write_scan(temporary, acquire(image, protocol), image.grid, protocol, subject, day)
    if truth:
        with staged(truth) as temporary:
            make_nifti(image.data.numpy(), image.grid).to_filename(temporary)
    typer.echo(f"Wrote {output}: simulated, {'×'.join(map(str, image.grid.shape[::-1]))}, {coils} coils")
