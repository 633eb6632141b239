"""The list of commands. Each has a file of its own, and imports what is slow when it runs."""

import sys
from importlib import import_module
from importlib.util import find_spec

import typer

from ..graph.errors import NetcError
from . import terminal

app = typer.Typer(
    help="Compile neural nets to StableHLO, and verify that the code computes their meaning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for name in ["new", "check", "fmt", "draw", "compile", "init", "run", "verify", "train", "import_", "fuzz"]:
    if find_spec(f".{name}", __package__):
        module = import_module(f".{name}", __package__)
        app.command(name.rstrip("_"))(getattr(module, name, None) or getattr(module, f"{name}_"))


def main() -> None:
    try:
        app(prog_name="netc")
    except NetcError as error:
        terminal.line(f"error: {error}", stderr=True)
        sys.exit(terminal.EXIT["bad input"])
    except MemoryError as error:
        terminal.line(f"error: out of memory. {error}", stderr=True)
        sys.exit(terminal.EXIT["bad input"])
