"""`lggs train`."""

from pathlib import Path
from typing import Annotated

import typer

from pipelines.cli.terminal import DeviceOption

app = typer.Typer()


@app.command()
def train(
    recipe: Annotated[Path, typer.Argument(metavar="CONFIG.yaml", help="The recipe.")],
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The NIfTI brains. Default: the recipe's folder.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="A run found here goes on. Default: runs/CONFIG."),
    ] = None,
    device: DeviceOption = "auto",
) -> None:
    """Train a network on simulated follow-ups of single-visit brain images."""
    from lggs_core.device import pick_device
    from lggs_core.training import loop, ranks
    from lggs_core.training.recipe import read_recipe

    folder = output or Path("runs", recipe.stem)
    weights = loop.train(read_recipe(recipe), data or recipe.parent, folder, pick_device(device), typer.echo)
    if ranks.rank() == 0:
        typer.echo(f"Wrote {weights}")
