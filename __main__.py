"""`python -m netc` is the `netc` command."""

from .cli.main import main

main()
