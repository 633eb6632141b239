"""Decide which values XLA:CPU keeps in memory. Left alone, it computes almost any value again in
the loop of each reader, even a whole depthwise conv."""

from ..graph import primitives as p
from ..graph.graph import Graph, rewrite
from ..graph.node import Node
from ..graph.types import REAL
from .arrange import ELEMENTWISE
from .primitives import Fence, Stored

SMALLEST_STORED = 1024
_FUSED = ELEMENTWISE | p.Reshape | p.Transpose | p.Broadcast | p.Pad | p.Reverse | Fence


def store_costly_values(graph: Graph) -> Graph:
    """Store a large per-example real that has several readers and is made of several arrays.

    Reading it back is then cheaper than reading them all again.
    """
    arrays: dict[Node, frozenset[Node]] = {}  # a few of those that each node's loop reads
    stored: set[Node] = set()
    for node in graph.nodes:
        if not node.type.per_example:
            arrays[node] = frozenset()
        elif not isinstance(node.op, _FUSED):
            arrays[node] = frozenset([node])
        else:
            read = frozenset(list({array for x in node.operands for array in arrays[x]})[:2])
            reread = len(read) > 1 and len(set(graph.users[node])) > 1
            if reread and node.type.kind == REAL and node.type.size >= SMALLEST_STORED:
                stored.add(node)
            arrays[node] = frozenset([node]) if node in stored else read
    return rewrite(graph, lambda node, old: Stored()(node) if old in stored else None)
