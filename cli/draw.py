"""`netc draw`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from ..api import drawing
from . import options as o
from . import terminal


def draw(
    net: o.Source,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="An SVG file; by default, standard output."),
    ] = None,
    depth: Annotated[int | None, Option(help="Show this many levels of blocks.")] = None,
    opened: Annotated[
        list[str] | None, Option("--open", metavar="PATH", help="Show this layer's parts.")
    ] = None,
    consts: o.Consts = None,
    json: o.Json = False,
) -> None:
    """Draw a net as an SVG, with its blocks folded and shapes on its edges."""
    from ..runtime.files import write_atomically

    loaded = o.loaded(net, consts)
    o.protect(output, *loaded.source.texts)
    svg = drawing.draw(loaded, depth, opened or ())
    if output:
        write_atomically(output, svg.encode())
    if json:
        terminal.json({"file": str(output)} if output else {"svg": svg})
    elif output:
        terminal.line(f"wrote {output}")
    else:
        terminal.write(svg)
