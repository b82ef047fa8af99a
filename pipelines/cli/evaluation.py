"""Commands that judge reconstructions."""

import typer

app = typer.Typer()
