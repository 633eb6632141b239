"""Look inside a module that has been judged: its layers, the wrong ones, and a reproducer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePath

from ...graph.cost import is_product
from ...graph.errors import NetcError
from ...graph.graph import Graph
from ...graph.node import Node, topological
from ...graph.origin import Origin
from ...runtime.backend import Backend
from ...runtime.signature import read_signature
from ...semantics.arrays import Array, released
from ...semantics.evaluate import Arguments, batch_of
from .. import ir
from ..batch import Group
from ..foreign.binding import Link, types_of
from ..report import Layer, Row, Where
from ..reproducer import Reproducer
from ..subjects import Code
from ..words import plain
from .layouts import Match
from .shrink import alone, scattered, together
from .spans import Spans
from .trace import Held, Trace
from .walk import Check, Walk


def diagnose(
    code: Code,
    arguments: Arguments,
    group: Group,
    rows: Sequence[Row],
    backend: Backend,
    sources: Mapping[str, str],
) -> Where:
    """For a group of the examples. `rows` are the untouched module's, on the whole batch."""
    graph, binding = group.judge.graph, code.binding
    batch, (types, _) = batch_of(graph, arguments), types_of(graph)
    inputs = binding.feed(arguments, read_signature(code.text)[0])
    varying = [bool(x.value) and types[x.value].per_example for x in binding.arguments]
    worst = max(rows, key=lambda row: row.severity)
    failed = next((x for x in graph.results if x.name == worst.result), None)
    failed = failed if worst.status == "wrong" else None

    def result(name: str, node: Node, held: Held) -> Match:
        link = binding.results[binding.place(name)]
        return Match(held, partial(_as_result, link, node, batch, group.examples))

    try:
        with ir.context():
            trace = Trace(ir.parse(code.text), inputs, varying, backend)
            returned = {
                x.node: result(x.name, x.node, trace.results[binding.place(x.name)])
                for x in graph.results
            }
            traced = [released(returned[x.node].value, x.node.type) for x in graph.results]
            names = {x.result for x in group.judge(traced).rows if x.status == "wrong"}
            wrong = [x.node for x in graph.results if failed and x.name in names]
            spans = Spans(graph, group.judge.arguments, group.judge.precision, group.rng)
            checks = Walk(spans, trace, batch, group.examples, returned, wrong)()
            where = Where(_layers(graph, checks, sources), fused=bool(failed and not wrong))
            first = next((x for x in checks if x.row.status == "wrong"), None)
            small = first and alone(spans, trace, first.node, first.match, first.given)
            if failed and not small and (small := together(spans, trace, checks, failed.node)):
                where = replace(where, together=_layer(graph, small[0], sources))
    except NetcError as error:
        where, small = Where(obstacle=str(error)), None
    if small or not failed:
        return replace(where, reproducer=small[1] if small else None)

    number, index = binding.place(failed.name), graph.results.index(failed)
    actual = backend.load(code.text)(*inputs)[number]
    expected, tolerance = scattered(
        result(failed.name, failed.node, Held(actual, ())),
        group.judge.reference.values[index],
        group.judge.cell_tolerances[index],
    )
    whole = Reproducer(code.text, inputs, number, expected, tolerance, actual)
    return replace(where, reproducer=whole)


def _as_result(link: Link, node: Node, batch: int, examples: range, array: Array) -> Array:
    value = link.to_net(array, node.type.batched(batch))
    return value[examples.start : examples.stop] if node.type.per_example else value[None]


def _layers(graph: Graph, checks: Sequence[Check], sources: Mapping[str, str]) -> tuple[Layer, ...]:
    """One for each layer and direction, at its worst."""
    found: dict[tuple[str, str], Layer] = {}
    for layer in (_layer(graph, check, sources) for check in checks):
        other = found.get((layer.name, layer.source))
        if not other or (other.status != "wrong" and layer.ratio > other.ratio):
            found[layer.name, layer.source] = layer
    return tuple(found.values())


def _layer(graph: Graph, check: Check, sources: Mapping[str, str]) -> Layer:
    """A span bears the name of its one product, if it has just one, and else that of its end."""
    nodes = topological([check.node], check.given)
    span = [x for x in nodes if is_product(x) or (x.operands and x.type.per_example)]
    span += [check.node, check.reader] if check.reader else [check.node]
    products = [x for x in nodes if is_product(x)]
    origin = (products[0] if len(products) == 1 else check.node).origin
    source = code = ""
    if place := origin.span:
        source = plain(f"{PurePath(place.file).name}:{place.line}")
        lines = sources.get(place.file, "").split("\n")
        code = plain("".join(lines[place.line - 1 : place.line]).expandtabs().strip())
    row = check.row
    read = [x for y in nodes for x in y.operands if x in check.given]
    return Layer(
        name=_name(graph, origin),
        source=source,
        code=code,
        span=tuple(dict.fromkeys(_name(graph, x.origin) for x in span)),
        after=tuple(dict.fromkeys(_name(graph, x.origin) for x in read)),
        size=row.size,
        error=row.error,
        tolerance=row.tolerance,
        status=row.status,
    )


def _name(graph: Graph, origin: Origin) -> str:
    return (origin.path or graph.name) + " (backward)" * origin.backward
