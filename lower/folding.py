"""Fold what scales and shifts a layer's channels, such as a frozen batch norm, into its weights."""

from dataclasses import dataclass, replace

from ..graph import build as b
from ..graph import primitives as p
from ..graph.graph import Graph, rewrite
from ..graph.node import Node


@dataclass(frozen=True)
class _Affine:
    """product(x, weights) + shift, where axis `column` of the weights gives axis `channel`."""

    product: Node
    channel: int
    column: int
    weights: Node
    shift: Node | None = None

    def node(self) -> Node:
        y = self.product
        if self.weights is not y.operands[1]:
            y = Node(y.op, (y.operands[0], self.weights), y.origin)
        return y if self.shift is None else y + b.broadcast(self.shift, y.shape, (self.channel,))


def fold_affine(graph: Graph) -> Graph:
    """(x·W + t)·s + u = x·(W·s) + (t·s + u)

    For a conv or a dot with shared weights, then any run of +, −, × and ÷ by shared values that
    vary only with the channel, where nothing else reads the values between. The weights are
    copied, so another layer that shares them is not affected.
    """
    results = {result.node for result in graph.results}
    from_examples = graph.downstream(x for x in graph.nodes if x.type.per_example)
    foldable: dict[Node, _Affine] = {}  # by the node of `graph` that each stands for

    def rule(node: Node, old: Node) -> Node | None:
        affine = _begun(node)
        if isinstance(node.op, p.Binary):
            for side in (0, 1) if node.op.function in ("add", "multiply") else (0,):
                before = foldable.get(old.operands[side])
                if before and old.operands[1 - side] not in from_examples:
                    affine = _continued(before, node.op.function, node.operands[1 - side])
        if affine and len(graph.users[old]) == 1 and old not in results:
            foldable[old] = affine
        return affine.node() if affine else None

    return rewrite(graph, rule)


def _begun(y: Node) -> _Affine | None:
    if not y.type.per_example or len(y.operands) != 2 or y.operands[1].type.per_example:
        return None
    weights = y.operands[1]
    match y.op:
        case p.Conv():
            return _Affine(y, 0, 0, weights)
        case p.ConvInputAdjoint(conv) if conv.groups == 1:
            return _Affine(y, 0, 1, weights)
        case p.Dot() if free := y.op.free(1, weights.rank):
            return _Affine(y, y.rank - 1, free[-1], weights)
        case _:
            return None


def _continued(affine: _Affine, function: p.BinaryFunction, operand: Node) -> _Affine | None:
    vector = along(operand, affine.channel)
    if vector is None:
        return None
    shift, weights = affine.shift, affine.weights
    match function:
        case "add" | "subtract" if shift is None:
            return replace(affine, shift=vector if function == "add" else -vector)
        case "add" | "subtract" if shift is not None:
            return replace(affine, shift=b.binary(function, shift, vector))
        case "multiply" | "divide":
            scale = b.broadcast(vector, weights.shape, (affine.column,))
            shift = shift and b.binary(function, shift, vector)
            return replace(affine, weights=b.binary(function, weights, scale), shift=shift)
        case _:
            return None


def along(x: Node, axis: int) -> Node | None:
    """The vector that `x` repeats along all other axes, if it is such a repetition."""
    size = (x.shape[axis],)
    match x.op:
        case p.Constant(values=(value,)):
            return b.constant(value, size)
        case p.Broadcast(_, axes) if axes in ((), (axis,)):
            return b.broadcast(x.operands[0], size, (0,) * len(axes))
        case _:
            return x if x.rank == 1 else None
