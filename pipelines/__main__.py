"""`python -m pipelines` is the `lggs` command."""

from pipelines.cli import main

main()
