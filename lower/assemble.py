"""Put a module together: `@main`, the stages that it calls, and the loop over tiles."""

from collections.abc import Callable, Sequence

from ..graph import primitives as p
from ..graph.graph import Graph
from ..graph.node import Node
from ..graph.options import DType
from . import hlo
from .emit import Emitter, element
from .hlo import Value
from .stages import Stage, Stages

Call = Callable[[Sequence[Value]], list[Value]]


def whole(graph: Graph, batch: int, dtype: DType) -> str:
    """A module whose `@main` holds all of the graph."""
    results = tuple(result.node for result in graph.results)
    stage = Stage("main", graph.arguments, graph.nodes, results)
    return hlo.module(graph.name, lambda: _main(graph, batch, dtype, _body(stage, batch, dtype)))


def staged(graph: Graph, stages: Stages, batch: int, tile: int, dtype: DType) -> str:
    """A module whose `@main` calls each stage in turn, `examples` on one tile at a time."""

    def build() -> None:
        calls = [
            (stage, _tiled(stage, batch, tile if stage is stages.examples else batch, dtype))
            for stage in (stages.bind, stages.prepare, stages.examples, stages.finish)
            if stage.outputs
        ]

        def body(arguments: Sequence[Value]) -> list[Value]:
            values = dict(zip(graph.arguments, arguments, strict=True))
            for node in graph.nodes:
                if isinstance(node.op, p.BatchSize):
                    values[node] = hlo.count(batch, element(node.type.kind, dtype))
            for stage, call in calls:
                outputs = call([values[x] for x in stage.inputs])
                values.update(zip(stage.outputs, outputs, strict=True))
            return [values[result.node] for result in graph.results]

        _main(graph, batch, dtype, body)

    return hlo.module(graph.name, build)


def alone(stage: Stage, batch: int, tile: int, dtype: DType) -> str:
    """A module whose `@main` is one stage, for a runtime that schedules the stages itself."""
    return hlo.module(
        stage.name,
        lambda: hlo.function(
            "main", *_ports(stage, batch, dtype), _tiled(stage, batch, tile, dtype)
        ),
    )


def _main(graph: Graph, batch: int, dtype: DType, body: Call) -> None:
    arguments = [_port(x, batch, dtype) for x in graph.arguments]
    results = [_port(result.node, batch, dtype, result.name) for result in graph.results]
    hlo.function("main", arguments, results, body)


def _port(node: Node, batch: int, dtype: DType, name: str = "") -> hlo.Port:
    name = name or (node.op.name if isinstance(node.op, p.Argument) else node.origin.path)
    return hlo.Port(name or "value", node.type.batched(batch), element(node.type.kind, dtype))


def _ports(stage: Stage, batch: int, dtype: DType) -> tuple[list[hlo.Port], list[hlo.Port]]:
    return (
        [_port(x, batch, dtype) for x in stage.inputs],
        [_port(x, batch, dtype) for x in stage.outputs],
    )


def _body(stage: Stage, batch: int, dtype: DType) -> Call:
    def body(inputs: Sequence[Value]) -> list[Value]:
        emitter = Emitter(dict(zip(stage.inputs, inputs, strict=True)), batch, dtype)
        emitter.emit(stage.nodes)
        return [emitter.value(x) for x in stage.outputs]

    return body


def _tiled(stage: Stage, batch: int, tile: int, dtype: DType) -> Call:
    """Define a stage's functions, and return the way to run them over the whole batch.

    A batch of any size runs whole, or in tiles of one.
    """

    def define(name: str, count: int) -> Call:
        return hlo.function(name, *_ports(stage, count, dtype), _body(stage, count, dtype))

    if batch == tile or 0 < batch < tile:
        return define(stage.name, batch)
    left_over = batch % tile
    calls = {tile: define(stage.name, tile)}
    if left_over:
        calls[left_over] = define("remainder", left_over)

    def run(inputs: Sequence[Value]) -> list[Value]:
        def add_tile(first: Value, totals: list[Value], count: int = tile) -> list[Value]:
            operands = [
                hlo.rows(x, first, count) if node.type.per_example else x
                for node, x in zip(stage.inputs, inputs, strict=True)
            ]
            return [
                _with_rows(total, first, part)
                if node.type.per_example
                else hlo.elementwise("add", total, part)
                for node, total, part in zip(
                    stage.outputs, totals, calls[count](operands), strict=True
                )
            ]

        zeros = [hlo.constant([0], x.shape, x.element) for x in _ports(stage, batch, dtype)[1]]
        totals = hlo.loop(0, batch - left_over, tile, zeros, add_tile)
        return add_tile(hlo.index(batch - left_over), totals, left_over) if left_over else totals

    return run


def _with_rows(zeros: Value, first: Value, part: Value) -> Value:
    if hlo.ANY in hlo.shape_of(zeros):  # IREE can't update a slice of such an array
        return hlo.scatter_add(zeros, hlo.reshape(first, (1,)), part, paired=0)
    return hlo.with_rows(zeros, first, part)
