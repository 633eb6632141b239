"""Cut a graph at the values that layers hand on, and judge the span between two such cuts."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...graph import primitives as p
from ...graph.cost import is_product
from ...graph.graph import Graph, Result
from ...graph.node import Node, topological
from ...graph.types import REAL
from ...semantics.arrays import Array, released
from ...semantics.evaluate import Arguments
from ..batch import MOVES
from ..judge import Judge
from ..report import Row
from ..rounding import Precision
from .layouts import Match


def cuts(graph: Graph) -> dict[Node, tuple[Node, ...]]:
    """The values to look for in a module, in order, each with the nearest ones that it reads.

    They are the results, and of the reals that depend on an example, the products and those that
    another layer reads. A mere rearrangement is none, since any layout passes for its operand.
    """
    varying = graph.downstream(x for x in graph.arguments if x.type.per_example)
    results = {result.node for result in graph.results}
    handed_on: set[Node] = set()
    for node in reversed(graph.nodes):
        for x in node.operands:
            apart = (x.origin.path, x.origin.span) != (node.origin.path, node.origin.span)
            if apart or (isinstance(node.op, MOVES) and node in handed_on):
                handed_on.add(x)

    found: dict[Node, tuple[Node, ...]] = {}
    nearest: dict[Node, tuple[Node, ...]] = {}
    for node in graph.nodes:
        nearest[node] = tuple(dict.fromkeys(cut for x in node.operands for cut in nearest[x]))
        computed = node in varying and node.operands and not isinstance(node.op, MOVES)
        shown = computed and node.type.kind == REAL and (node in handed_on or is_product(node))
        if shown or node in results:
            found[node], nearest[node] = nearest[node], (node,)
    return found


@dataclass(frozen=True)
class Spans:
    """A graph on some of a batch's examples."""

    graph: Graph
    arguments: Arguments
    precision: Precision
    rng: np.random.Generator

    def judge(self, node: Node, given: Mapping[Node, Match]) -> Judge:
        """For a node alone, computed from the device's own values of the given nodes."""
        arguments, inputs = dict(self.arguments), list(self.graph.arguments)
        new: dict[Node, Node] = {}
        for old in topological([node], given):
            for x in (x for x in old.operands if x not in new):
                name = f"#{len(inputs)}"
                new[x] = p.Argument(name, "input", x.type)()
                inputs.append(new[x])
                arguments[name] = released(given[x].value, x.type)
            operands = tuple(new[x] for x in old.operands)
            new[old] = Node(old.op, operands, old.origin) if operands else old
        alone = Graph(self.graph.name, tuple(inputs), (Result("", "output", new[node]),))
        return Judge(alone, arguments, self.precision, self.rng)


def worst_row(judge: Judge, value: Array) -> Row:
    """Of a span's one result, which is given as the denotation holds it."""
    rows = judge([released(value, judge.graph.results[0].node.type)]).rows
    return max(rows, key=lambda row: row.severity)
