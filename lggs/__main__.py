"""`python -m lggs` is the `lggs` command."""

from lggs.commands import main

main()
