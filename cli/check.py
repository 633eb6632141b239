"""`netc check`"""

from collections.abc import Mapping, Sequence
from typing import Annotated

from typer import Option

from ..api.summary import LayerSummary, Summary
from ..api.summary import check as checked
from ..dsl.diagnostics import REPORTED, Diagnostic, counted
from ..graph.errors import NetcError
from . import options as o
from . import terminal
from .terminal import line, table

_SCREEN = 40


def check(
    net: o.Source,
    depth: Annotated[
        int | None, Option(help="List layers down to this many path segments.")
    ] = None,
    freeze: o.Freeze = None,
    consts: o.Consts = None,
    json: o.Json = False,
) -> None:
    """Type-check a net, and list its layers, shapes, parameters and multiply-adds."""
    if depth is not None and depth < 1:
        raise NetcError(f"--depth must be at least 1, not {depth}")
    try:
        summary = checked(o.loaded(net, consts, freeze))
    except Diagnostic as error:
        if json:
            terminal.json({"errors": [mistake.to_dict() for mistake in error.each()]})
        raise
    if json:
        terminal.json(summary.to_dict())
        return
    _show(summary, depth)
    warn(summary.warnings)


def warn(warnings: Sequence[Diagnostic]) -> None:
    for warning in warnings[:REPORTED]:
        line(f"\nwarning: {warning}", stderr=True)
    if more := len(warnings[REPORTED:]):
        line(f"\n... and {counted(more, 'more warning')}; `check --json` lists all", stderr=True)


def _show(net: Summary, depth: int | None) -> None:
    def typed(values: Mapping[str, str]) -> str:
        return ", ".join(f"{name}: {type}" for name, type in values.items())

    line(f"net {net.net}({typed(net.inputs)}) -> ({typed(net.outputs)})\n")
    rows = [
        (x.path, x.block, ", ".join(x.outputs), _count(x.parameters), _count(x.multiply_adds))
        for x in _listed(net.layers, depth)
    ]
    rows.append(("total", "", "", f"{net.parameters:,}", f"{net.multiply_adds:,}"))
    table(("layer", "block", "output", "parameters", "multiply-adds"), rows, "<<<>>")
    line()
    for mode, examples in net.modes.items():
        layers = examples.coupled_by
        named = layers if depth else layers[:3]
        more = f" and {len(layers) - len(named)} more (--json lists all)" * (named != layers)
        state = "independent" if examples.independent else f"coupled by {', '.join(named)}{more}"
        line(f"{mode}: examples are {state}")


def _listed(layers: Sequence[LayerSummary], depth: int | None) -> list[LayerSummary]:
    """The innermost layers down to `depth`: by default, as deep as fits on a screen."""

    def down_to(limit: int) -> list[LayerSummary]:
        shown = [x for x in layers if x.path.count(".") < limit]
        parents = {x.path.rsplit(".", n)[0] for x in shown for n in range(1, x.path.count(".") + 1)}
        return [x for x in shown if x.path not in parents]

    if depth:
        return down_to(depth)
    deepest = max((x.path.count(".") + 1 for x in layers), default=1)
    fitting = (x for limit in range(deepest, 1, -1) if len(x := down_to(limit)) <= _SCREEN)
    return next(fitting, None) or down_to(1)


def _count(number: int) -> str:
    return f"{number:,}" if number else ""
