"""The list of commands. Each has a file of its own, and imports what is slow when it runs."""

import sys

import typer

from ..graph.errors import NetcError
from . import terminal
from .check import check
from .compile import compile_
from .init import init
from .run import run
from .verify import verify

app = typer.Typer(
    help="Compile neural nets to StableHLO, and verify that the code computes their meaning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (check, compile_, init, run, verify):
    app.command(command.__name__.rstrip("_"))(command)


def main() -> None:
    try:
        app(prog_name="netc")
    except NetcError as error:
        terminal.line(f"error: {error}", stderr=True)
        sys.exit(terminal.EXIT["bad input"])
