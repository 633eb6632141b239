"""The list of commands. Each has a file of its own, and imports what is slow when it runs."""

import atexit
import gc
import sys
from importlib import import_module

import typer

from ..graph.errors import NetcError
from . import terminal

COMMANDS = {
    "new": "new.new",
    "check": "check.check",
    "fmt": "fmt.fmt",
    "draw": "draw.draw",
    "compile": "compile.compile_",
    "init": "init.init",
    "run": "run.run",
    "verify": "verify.verify",
    "train": "train.train",
    "import": "import_.import_",
    "fuzz": "fuzz.fuzz",
}


def application(word: str | None) -> typer.Typer:
    """With only the command that the line's first word names, if it names one."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_netc)
    for name in [word] if word in COMMANDS else COMMANDS:
        file, function = COMMANDS[name].split(".")
        app.command(name)(getattr(import_module(f".{file}", __package__), function))
    return app


def _netc() -> None:
    """Compile neural nets to StableHLO, and verify that the code computes their meaning."""


def _skip_last_collection() -> None:
    if "iree.runtime" not in sys.modules:  # which lists, as leaks, all that wasn't collected
        gc.freeze()


def main() -> None:
    # A graph is many small objects that all stay alive, so looking for garbage only costs time.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)
    try:
        application(next(iter(sys.argv[1:]), None))(prog_name="netc")
    except NetcError as error:
        _refuse(str(error))
    except MemoryError as error:
        _refuse(f"out of memory. {error}")
    except OSError as error:
        if not error.filename:
            raise
        _refuse(f"can't reach {error.filename}: {error.strerror}")


def _refuse(reason: str) -> None:
    terminal.line(f"error: {reason}", stderr=True)
    sys.exit(terminal.EXIT["bad input"])
