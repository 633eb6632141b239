"""Judge a batch in groups of examples, where each example has results of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..graph import primitives as p
from ..graph.graph import Graph
from ..graph.node import Node
from ..graph.types import REAL
from ..semantics.arrays import Array
from ..semantics.evaluate import Arguments, batch_of, groups
from .envelope import Watcher
from .judge import Judge, Judgement
from .report import Row
from .rounding import Precision
from .tiles import tile_size

MOVES = p.Reshape | p.Transpose | p.Broadcast | p.Replicate | p.StopGradient
"""The primitives that only show their operand's cells another way."""
_BYTES_A_CELL = 32
"""Float64, in the denotation and in each of its three noisy copies."""


@dataclass(frozen=True)
class Group:
    examples: range
    judge: Judge
    rng: np.random.Generator


def grouped(
    graph: Graph,
    arguments: Arguments,
    precision: Precision,
    rng: np.random.Generator,
    watch: Watcher,
) -> list[Group]:
    found: list[Group] = []
    for part in groups(graph, arguments):
        start = found[-1].examples.stop if found else 0
        examples = range(start, start + batch_of(graph, part))
        found.append(Group(examples, Judge(graph, part, precision, rng, watch), rng))
    return found


def judged(batch: Sequence[Group], values: Sequence[Array]) -> Judgement:
    """`values` begins with the results of the groups' graph."""
    rows: list[Row] = []
    flipped, doubt = 0, None
    for group in batch:
        start, stop = group.examples.start, group.examples.stop
        pairs = zip(values, group.judge.graph.results, strict=False)
        part = group.judge([x[start:stop] if r.node.type.per_example else x for x, r in pairs])
        rows += (
            x if x.example is None else replace(x, example=start + x.example) for x in part.rows
        )
        flipped, doubt = flipped + part.flipped, doubt or part.doubt
    return Judgement(rows, flipped, doubt)


def worst_group(batch: Sequence[Group], rows: Sequence[Row]) -> Group:
    example = max(rows, key=lambda row: row.severity).example or 0
    return next(group for group in batch if example in group.examples)


def working_set(graph: Graph, batch: int) -> int:
    """At least so many bytes are in use at once, while the examples that go together are judged."""
    count = tile_size(graph, batch)
    results = {result.node for result in graph.results}

    def cells(node: Node) -> int:
        computed = node.operands and node.type.kind == REAL and not isinstance(node.op, MOVES)
        return node.type.size * (count if node.type.per_example else 1) if computed else 0

    live = most = 0
    for node in graph.nodes:
        most = max(most, live := live + cells(node))
        live -= sum(cells(x) for x in {*node.operands} - results if graph.users[x][-1] is node)
    return _BYTES_A_CELL * most
