"""A net's picture."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from ..dsl.diagnostics import suggest
from ..graph.errors import NetcError
from ..graph.origin import is_under

if TYPE_CHECKING:
    from .net import Net

BOXES = 5000


def draw(net: Net, depth: int | None = None, opened: Collection[str] = ()) -> str:
    """An SVG of inference, with blocks open down to `depth` levels and at the paths in `opened`.

    With neither, it goes as deep as fits on a page.
    """
    from ..draw import diagram_of, to_svg

    if depth is not None and depth < 1:
        raise NetcError(f"the depth must be at least 1, not {depth}")
    opened = [opened] if isinstance(opened, str) else opened
    paths = [layer.path for layer in net.program().layers]
    for path in opened:
        if not any(is_under(known, path) for known in paths):
            help = suggest(path, paths) or "`netc check` lists its layers"
            raise NetcError(f"{net.name} has no layer `{path}` to open; {help}")
    diagram = diagram_of(net.source.elaborate(), net.source.outline(), depth, opened)
    if len(diagram.boxes) > BOXES:
        raise NetcError(
            f"a drawing can have {BOXES:,} boxes, not {len(diagram.boxes):,}: "
            "open fewer levels, or group the layers in blocks"
        )
    return to_svg(diagram)
