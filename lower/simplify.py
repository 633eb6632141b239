"""The rewrites that every target takes."""

from math import nan

from ..graph import build as b
from ..graph import primitives as p
from ..graph.graph import Graph, rewrite
from ..graph.node import Node
from ..graph.types import sizes
from .arrange import ELEMENTWISE, permuted


def simplify(graph: Graph) -> Graph:
    """Merge equal nodes and chains of rearrangements, and compute before broadcasting.

    No value changes, not even by rounding.
    """
    return _merge_duplicates(rewrite(graph, lambda node, _: _simpler(node)))


def _simpler(node: Node) -> Node | None:
    if not node.operands:
        return None
    x = node.operands[0]
    match node.op, x.op:
        case p.StopGradient(), _:
            return x
        case p.Transpose(permutation), _:
            return permuted(x, permutation)
        case p.Reshape(shape), p.Reshape():
            return b.reshape(x.operands[0], shape)
        case p.Reshape(shape), _:
            return b.reshape(x, shape)
        case p.Broadcast(shape, axes), p.Broadcast(_, inner):
            return b.broadcast(x.operands[0], shape, sizes(axes, inner))
        case p.Broadcast(shape, axes), p.Replicate():
            return x.op(b.broadcast(x.operands[0], shape, axes))
        case p.Broadcast(shape, axes), _:
            return b.broadcast(x, shape, axes)
        case op, _ if isinstance(op, ELEMENTWISE):
            return _before_replication(node) or _before_broadcast(node)
        case _:
            return None


def _before_replication(node: Node) -> Node | None:
    """An elementwise op takes shared operands as they are."""
    if not any(isinstance(x.op, p.Replicate) for x in node.operands):
        return None
    y = node.op(*(x.operands[0] if isinstance(x.op, p.Replicate) else x for x in node.operands))
    y = _before_broadcast(y) or y
    return y if y.type.per_example else p.Replicate()(y)


def _before_broadcast(node: Node) -> Node | None:
    """f(broadcast(u), broadcast(v)) = broadcast(f(u, v)), over the axes that either has."""
    varying = [x for x in node.operands if b.filled_with(x) is None]
    broadcasts = [x.op for x in varying if isinstance(x.op, p.Broadcast)]
    axes = tuple(sorted({axis for op in broadcasts for axis in op.axes}))
    if len(broadcasts) < len(varying) or len(axes) == node.rank:
        return None
    shape = sizes(node.shape, axes)

    def narrowed(x: Node) -> Node:
        if isinstance(x.op, p.Broadcast):
            return b.broadcast(x.operands[0], shape, tuple(map(axes.index, x.op.axes)))
        assert isinstance(x.op, p.Constant)
        return b.constant(x.op.values[0], shape, x.type.kind)

    return b.broadcast(node.op(*map(narrowed, node.operands)), node.shape, axes)


def _merge_duplicates(graph: Graph) -> Graph:
    seen: dict[object, Node] = {}

    def first_of_its_kind(node: Node, _: Node) -> Node:
        # 0.0 == −0.0, but they are spelled apart.
        op = repr(node.op) if isinstance(node.op, p.Constant | p.Pad) else node.op
        return node if isinstance(op, p.Argument) else seen.setdefault((op, node.operands), node)

    return rewrite(graph, first_of_its_kind)


def round_before_maximum(graph: Graph) -> Graph:
    """Make a value and its maximum agree to the last bit, so that x − max(x) ≤ 0.

    XLA:CPU may compute x = u·v once for the maximum and again, fused into one multiply-add, for
    the difference. A softmax of large scores then overflows. `select(x ≠ x, NaN, x)` is x, and
    no multiply-add fuses across it.
    """
    moves = p.Reshape | p.Transpose | p.Slice | p.Reverse | p.Pad
    source: dict[Node, Node] = {}
    for node in graph.nodes:
        keeps_digits = isinstance(node.op, moves) or node.op == p.Unary("negate")
        source[node] = source[node.operands[0]] if keeps_digits else node
    maximised = {
        source[node.operands[0]]
        for node in graph.nodes
        if isinstance(node.op, p.Reduce | p.Pool) and node.op.reduction == "max"
    }

    def rule(x: Node, old: Node) -> Node | None:
        selects = p.Binary("maximum"), p.Binary("minimum")
        computed = isinstance(x.op, p.Binary | p.Unary | p.Select) and x.op not in selects
        if old in maximised and computed and not _is_rectifier(x):
            return b.select(b.compare("ne", x, x), nan, x)
        return None

    return rewrite(graph, rule)


def _is_rectifier(x: Node) -> bool:
    """Whether x selects a value that its own condition has already had to round."""
    if not isinstance(x.op, p.Select):
        return False
    condition, *choices = x.operands
    return all(y in condition.operands or b.filled_with(y) is not None for y in choices)
