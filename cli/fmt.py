"""`netc fmt`"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..dsl import format_source
from ..dsl.modules import read
from ..graph.errors import NetcError
from . import options as o
from . import terminal
from .terminal import line


def fmt(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help=".net files, or folders.")],
    check: Annotated[
        bool, Option("--check", help="Change nothing, and exit with 1 if a file would change.")
    ] = False,
    json: o.Json = False,
) -> None:
    """Lay out .net files in place. Only white space changes."""
    report: dict[str, list[str]] = {"changed": [], "unchanged": [], "errors": []}
    for path in _files(paths):
        try:
            report["changed" if _format(path, check) else "unchanged"].append(str(path))
        except NetcError as error:
            report["errors"].append(str(error))
            line(f"error: {error}", stderr=True)
    if json:
        terminal.json(report)
    else:
        for name in report["changed"]:
            line(f"{'would format' if check else 'formatted'} {name}")
    if report["errors"]:
        raise Exit(terminal.EXIT["bad input"])
    if check and report["changed"]:
        raise Exit(1)


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    """In a folder, hidden folders such as `.venv` hold files that aren't the user's."""
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        for file in sorted(path.rglob("*.net")):
            if file.is_file() and not any(x[0] == "." for x in file.relative_to(path).parts):
                yield file


def _format(path: Path, check: bool) -> bool:
    """Whether the file needed it."""
    from ..runtime.files import write_atomically

    text = read(path, str(path))
    formatted = format_source(text, str(path))
    if formatted != text and not check:
        write_atomically(path, formatted.encode())
    return formatted != text
