"""Make checksums cheap on XLA:CPU, so that each of their sums is one read of arrays that exist."""

from ..graph import primitives as p
from ..graph.checksums import is_checksum
from ..graph.graph import Graph, rewrite
from ..graph.node import Node
from ..graph.types import Axes
from .arrange import ELEMENTWISE
from .fusion import SMALLEST_STORED, sums_of_few
from .primitives import Fence, Stored

WORTH_A_CALL = 4096
"""For so many partial sums, a library is faster than a second loop."""


def fuse_checksums(graph: Graph) -> Graph:
    """Add a checksum's terms in the loop that makes them, and store what its dots read.

    XLA:CPU would write the terms to memory, and compute an activation again for each dot.
    """
    dots = [x for x in graph.nodes if is_checksum(x) and isinstance(x.op, p.Dot)]
    read = {_source(x) for dot in dots for x in dot.operands}

    def rule(node: Node, old: Node) -> Node | None:
        if old in read and _is_large(node) and isinstance(node.op, ELEMENTWISE):
            return Stored()(node)
        if is_checksum(node) and isinstance(node.op, p.Reduce) and _is_large(node.operands[0]):
            return node.op(_partial_sums(node.operands[0], node.op.axes))
        return None

    return rewrite(graph, rule)


def _partial_sums(terms: Node, axes: Axes) -> Node:
    """Of a few rows at a time. XLA:CPU vectorises no such loop with another sum inside it."""
    if terms.op == p.Binary("multiply"):
        terms = terms.op(*(Stored()(x) if isinstance(x.op, Fence) else x for x in terms.operands))
    for axis in range(min(terms.rank - 1, 2)):
        if axis not in axes or (axis and not SMALLEST_STORED <= terms.type.size < WORTH_A_CALL):
            break
        terms = Stored()(sums_of_few(terms, axis))
    return terms


def _source(x: Node) -> Node:
    return _source(x.operands[0]) if isinstance(x.op, p.Reshape) else x


def _is_large(x: Node) -> bool:
    return x.type.per_example and x.type.size >= SMALLEST_STORED
