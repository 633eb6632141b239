"""Cut a graph into stages, by how often each part has to run, and choose a size of tile."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import log2

from ..graph import primitives as p
from ..graph.graph import Graph, sums_examples
from ..graph.node import Node, topological
from .primitives import ExchangedKernelAdjoint

TILE_ELEMENTS = 1 << 16
"""The size that a tile's largest value should reach: a few such fit in one core's L2 cache."""
LARGEST_TILE = 256


@dataclass(frozen=True)
class Stage:
    """A function from the values of `inputs` to those of `outputs`, by way of `nodes`."""

    name: str
    inputs: tuple[Node, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Node, ...]


@dataclass(frozen=True)
class Stages:
    """Each reads arguments, the batch's size and outputs of those before it."""

    bind: Stage
    """What depends on the bound arguments alone."""
    prepare: Stage
    """What else the examples read that depends on none of them."""
    examples: Stage
    """The per-example values and their sums. If examples are independent it can run on tiles:
    their per-example outputs concatenate, and their shared outputs add up."""
    finish: Stage
    """What follows from the sums, and any other work, if examples are independent."""


class _When(IntEnum):
    BIND = 0
    PREPARE = 1
    EXAMPLES = 2
    FINISH = 3


def split(graph: Graph, bound: Collection[Node] = ()) -> Stages:
    when = _schedule(graph, set(bound))
    # A view costs less to compute again, inside the loop that reads it, than to pass along.
    home = {x: when[x] for x in graph.nodes if not _is_view(x) and not is_supplied(x)}
    order = {node: position for position, node in enumerate(graph.nodes)}
    wanted: list[dict[Node, None]] = [{} for _ in _When]
    for result in graph.results:
        if not is_supplied(result.node):
            wanted[home.get(result.node, _When.FINISH)][result.node] = None

    stages: list[Stage] = []
    for now in reversed(_When):
        inputs: set[Node] = set()
        nodes: set[Node] = set()
        pending = list(wanted[now])
        while pending:
            node = pending.pop()
            if is_supplied(node) or home.get(node, now) != now:
                inputs.add(node)
            elif node not in nodes:
                nodes.add(node)
                pending += node.operands
        ordered = [tuple(sorted(each, key=order.__getitem__)) for each in (inputs, nodes)]
        for node in ordered[0]:
            if node in home:
                wanted[home[node]][node] = None
        stages.append(Stage(now.name.lower(), ordered[0], ordered[1], tuple(wanted[now])))
    return Stages(*reversed(stages))


def _schedule(graph: Graph, bound: set[Node]) -> dict[Node, _When]:
    """The stage in which each node is computed: the first that can, with one exception."""
    when: dict[Node, _When] = {}
    after_sums = _When.FINISH if graph.independent else _When.EXAMPLES
    for node in graph.nodes:
        if node.type.per_example or sums_examples(node):
            when[node] = _When.EXAMPLES
        elif is_supplied(node):
            when[node] = _When.BIND if node in bound else _When.PREPARE
        else:
            ready = (after_sums if sums_examples(x) else when[x] for x in node.operands)
            when[node] = max(ready, default=_When.BIND)
    early = set(topological(x for x in graph.nodes if x.type.per_example or sums_examples(x)))
    for node in graph.nodes:  # what no example needs can wait, and isn't handed on
        if when[node] == _When.PREPARE and not is_supplied(node) and node not in early:
            when[node] = after_sums
    return when


def is_supplied(node: Node) -> bool:
    return isinstance(node.op, p.Argument | p.BatchSize)


def _is_view(node: Node) -> bool:
    views = p.Constant | p.Iota | p.Broadcast | p.Reshape | p.Slice
    return not node.type.per_example and isinstance(node.op, views)


def tile_size(examples: Stage) -> int:
    """How many independent examples a CPU should take at a time: a power of two.

    Fewer keep the activations in cache. More spread the cost of each op's start, and of reading
    the weights and adding up their gradients.
    """
    each = [x.type.size for x in (*examples.inputs, *examples.nodes) if x.type.per_example]
    shared = _shared_size(examples.inputs) + _shared_size(examples.outputs)
    adjoints = any(isinstance(x.op, ExchangedKernelAdjoint) for x in examples.nodes)
    elements = TILE_ELEMENTS * (2 if adjoints else 1)  # whose innermost loop is over the examples
    wanted = max(elements / max(each, default=1), 4 * shared / max(sum(each), 1), 1)
    return min(1 << round(log2(wanted)), LARGEST_TILE)


def _shared_size(nodes: Sequence[Node]) -> int:
    return sum(x.type.size for x in nodes if not x.type.per_example)
