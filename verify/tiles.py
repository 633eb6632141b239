"""Evaluate a graph on a few independent examples at a time, so that memory doesn't grow with them.

What depends on no example is computed once. The per-example values follow, tile by tile, while
their sums over the batch add up. Last comes what reads those sums.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..graph.graph import Graph, sums_examples
from ..graph.node import Node
from ..semantics.arrays import Array
from ..semantics.evaluate import Arguments, batch_of, examples, interpret, value_of

_CELLS = 1 << 17
"""A tile has as many examples as give its largest value this many cells."""

Lanes = list[Array]
"""A node's value in each of several evaluations that run side by side."""


@dataclass(frozen=True)
class Tile:
    arguments: Arguments
    examples: range
    batch: int
    """How many examples there are in all."""

    def value(self, node: Node, operands: Sequence[Array]) -> Array:
        """Of a sum over the batch, this tile's part."""
        count = len(self.examples) if node.type.per_example else self.batch
        return value_of(node, operands, self.arguments, count)

    def cells(self, node: Node) -> range:
        """Which cells of the node's value it has, flattened. A shared value is there whole."""
        rows = self.examples if node.type.per_example else range(1)
        return range(rows.start * node.type.size, rows.stop * node.type.size)


Step = Callable[[Node, list[Lanes], Tile], Lanes]


def tile_size(graph: Graph, batch: int) -> int:
    """All of a coupled batch. Each tile gives a part of every sum, so large sums take more."""
    each = [node.type.size for node in graph.nodes if node.type.per_example]
    if not each or not graph.independent:
        return batch
    sums = sum(node.type.size for node in graph.nodes if sums_examples(node))
    return min(batch, max(1, _CELLS // max(each), 4 * sums // sum(each)))


def tiles(graph: Graph, arguments: Arguments, size: int) -> Iterator[Tile]:
    batch = batch_of(graph, arguments)
    for start in range(0, batch, size):
        rows = slice(start, start + size)
        yield Tile(examples(graph, arguments, rows), range(batch)[rows], batch)


def in_tiles(
    graph: Graph,
    arguments: Arguments,
    step: Step,
    total: Callable[[Node, Lanes], Lanes] = lambda _, lanes: lanes,
) -> list[Lanes]:
    """The results, where each node's value is `step(node, its operands' values, the tile)`.

    That of a sum over the batch is `total(node, what the steps add up to)`.
    """
    batch = batch_of(graph, arguments)
    whole, size = Tile(arguments, range(batch), batch), tile_size(graph, batch)
    if size == batch:

        def at_once(node: Node, operands: list[Lanes]) -> Lanes:
            lanes = step(node, operands, whole)
            return total(node, lanes) if sums_examples(node) else lanes

        return interpret(graph, at_once)

    results = [result.node for result in graph.results]
    varying = dict.fromkeys(x for x in graph.nodes if x.type.per_example or sums_examples(x))
    reached = graph.downstream(varying)
    before = [x for x in graph.nodes if x not in reached]
    after = [x for x in graph.nodes if x in reached and x not in varying]
    shared = _stage(graph, before, {}, step, whole)
    sums: dict[Node, Lanes] = {}
    rows: dict[Node, list[Lanes]] = {x: [] for x in results if x.type.per_example}
    with np.errstate(all="ignore"):
        for tile in tiles(graph, arguments, size):
            for node, lanes in _stage(graph, varying, shared, step, tile).items():
                if node in rows:
                    rows[node].append(lanes)
                else:
                    sums[node] = list(map(np.add, sums[node], lanes)) if node in sums else lanes
        shared |= {node: total(node, sums.pop(node)) for node in list(sums)}
    values = shared | _stage(graph, after, shared, step, whole)
    values |= {x: list(map(np.concatenate, zip(*rows[x], strict=True))) for x in rows}
    return [values[node] for node in results]


def denoted(graph: Graph, arguments: Arguments) -> list[Array]:
    """The denotation's results, each with its axis of examples."""
    results = in_tiles(graph, arguments, lambda node, xs, tile: [tile.value(node, first(xs))])
    return first(results)


def first(values: Iterable[Lanes]) -> list[Array]:
    return [lanes[0] for lanes in values]


def _stage(
    graph: Graph, nodes: Collection[Node], known: Mapping[Node, Lanes], step: Step, tile: Tile
) -> dict[Node, Lanes]:
    """The values of those among the nodes that are results, or that some other node reads."""
    inside, results = set(nodes), {result.node for result in graph.results}
    values: dict[Node, Lanes] = {}
    with np.errstate(all="ignore"):
        for node in nodes:
            operands = [values[x] if x in inside else known[x] for x in node.operands]
            values[node] = step(node, operands, tile)
            for x in node.operands:
                users = graph.users[x]
                if users[-1] is node and x not in results and inside.issuperset(users):
                    values.pop(x, None)
    return values
