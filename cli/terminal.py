"""Printing. Names come from users' files, so nothing is ever read as markup or as an escape."""

import json as _json
import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import cast

import typer

from ..graph.errors import NetcError

EXIT = {"faithful": 0, "unfaithful": 1, "bad input": 2, "inconclusive": 3}
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def line(text: str = "", style: str = "", *, stderr: bool = False) -> None:
    """`style` is `bold`, a colour, or both."""
    plain = _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)
    colour = style.removeprefix("bold").strip() or None
    styled = typer.style(plain, fg=colour, bold="bold" in style) if style else plain
    if stderr:
        typer.echo(styled, err=True)
    else:
        write(styled + "\n")


def write(text: str) -> None:
    """To standard output, which may be a file on a full disk, or lack some character."""
    encoding = sys.stdout.encoding
    try:
        typer.echo(text.encode(encoding, "backslashreplace").decode(encoding), nl=False)
    except BrokenPipeError:  # the reader has had enough, and typer ends the command quietly
        raise
    except OSError as error:
        with suppress(OSError):
            sys.stdout.close()  # or Python would try again on its way out
        raise NetcError(f"can't write to standard output: {error.strerror}") from error


def table(header: Sequence[str], rows: Iterable[Sequence[str]], align: str) -> None:
    """Columns as wide as their content, whatever the terminal's width. `align` is like "<<>"."""
    cells = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    first, *rest = (
        "  ".join(f"{x:{a}{w}}" for x, a, w in zip(row, align, widths, strict=True)).rstrip()
        for row in cells
    )
    line(first, "bold")
    line("\n".join(rest))


def json(data: object) -> None:
    write(_json.dumps(_finite(data), indent=2) + "\n")


def _finite(data: object) -> object:
    """JSON has no NaN or infinity, so they are written as strings."""
    match data:
        case float() if not math.isfinite(data):
            return str(data)
        case Mapping():
            return {key: _finite(x) for key, x in cast(Mapping[str, object], data).items()}
        case list() | tuple():
            return [_finite(x) for x in cast(Sequence[object], data)]
        case _:
            return data
