"""Evaluate a graph as written, node by node."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from ..graph.graph import Graph, sums_examples
from ..graph.node import Node
from ..graph.primitives import Argument, BatchSize, Replicate
from .arrays import Array, held, released
from .meanings import meaning

Value = TypeVar("Value")
Arguments = Mapping[str, Array]
"""By name. A per-example argument has the batch as its first axis."""

_GROUP = 1 << 17
"""Examples are taken together until their largest value has this many elements."""


def denote(graph: Graph, arguments: Arguments) -> list[Array]:
    """The results of a graph, in order."""
    graph.check_batch(batch_of(graph, arguments))
    parts = [_denote_together(graph, group) for group in groups(graph, arguments)]
    return parts[0] if len(parts) == 1 else [np.concatenate(x) for x in zip(*parts, strict=True)]


def _denote_together(graph: Graph, arguments: Arguments) -> list[Array]:
    batch = batch_of(graph, arguments)
    values = interpret(graph, lambda node, operands: value_of(node, operands, arguments, batch))
    return [released(x, r.node.type) for x, r in zip(values, graph.results, strict=True)]


def value_of(node: Node, operands: Sequence[Array], arguments: Arguments, batch: int) -> Array:
    if isinstance(node.op, Argument):
        return held(arguments[node.op.name], node.type)
    return meaning(node, operands, batch)


def interpret(graph: Graph, step: Callable[[Node, list[Value]], Value]) -> list[Value]:
    """Give each node the value `step(node, its operands' values)`, kept only while it is needed."""
    results = {result.node for result in graph.results}
    values: dict[Node, Value] = {}
    with np.errstate(all="ignore"):  # infinities and NaNs are values like any other
        for node in graph.nodes:
            values[node] = step(node, [values[x] for x in node.operands])
            for x in node.operands:
                if graph.users[x][-1] is node and x not in results:
                    values.pop(x, None)
    return [values[result.node] for result in graph.results]


def batch_of(graph: Graph, arguments: Arguments) -> int:
    return next((len(arguments[x.name]) for x in graph.signature if x.type.per_example), 1)


def is_one_example_function(graph: Graph) -> bool:
    """Whether the graph never mentions the batch, so that it denotes a map over the examples."""
    return all(result.node.type.per_example for result in graph.results) and not any(
        sums_examples(node) or isinstance(node.op, BatchSize | Replicate) for node in graph.nodes
    )


def groups(graph: Graph, arguments: Arguments) -> Iterator[Arguments]:
    """The batch in parts that can be evaluated apart, so that memory doesn't grow with it."""
    if not is_one_example_function(graph):
        yield arguments
        return
    step = max(1, _GROUP // max(node.type.size for node in graph.nodes if node.type.per_example))
    for start in range(0, batch_of(graph, arguments), step):
        yield examples(graph, arguments, slice(start, start + step))


def examples(graph: Graph, arguments: Arguments, which: slice) -> dict[str, Array]:
    return {
        x.name: arguments[x.name][which] if x.type.per_example else arguments[x.name]
        for x in graph.signature
    }
