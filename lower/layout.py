"""Channels last: transpose around each convolution, then let the transpositions cancel."""

from dataclasses import replace
from itertools import pairwise
from math import prod

from ..graph import build as b
from ..graph import primitives as p
from ..graph.checksums import is_checksum
from ..graph.graph import Graph, rewrite
from ..graph.node import Node
from ..graph.types import REAL, Axes, Shape, inverse, other_axes, sizes
from ..graph.window import Window
from .arrange import ELEMENTWISE, permuted, ranks
from .folding import along
from .primitives import ChannelsLast, Convolution


def channels_last(graph: Graph) -> Graph:
    """Every convolution, and either adjoint, works on [..space, channels]."""

    def rule(node: Node, _: Node) -> Node | None:
        if not isinstance(node.op, Convolution):
            return None
        op = ChannelsLast(node.op)
        *orders, result = op.permutations
        return permuted(op(*map(permuted, node.operands, orders)), inverse(result))

    return rewrite(graph, rule)


def sink_transposes(graph: Graph) -> Graph:
    """op(transpose(x)) = transpose(op′(x)), for per-example x and any op that can renumber axes.

    A transposition so moves on until it meets its inverse, or a reshape that mixes its axes.
    """

    def rule(node: Node, _: Node) -> Node | None:
        if isinstance(node.op, p.Transpose):
            return permuted(node.operands[0], node.op.permutation)
        for x in node.operands:
            if isinstance(x.op, p.Transpose) and (x.type.per_example or _only_measures(node)):
                return _sunk(node, x.op.permutation)
        return None

    return rewrite(graph, rule)


def _only_measures(node: Node) -> bool:
    """A shared square, sum or checksum can take a weight gradient as its kernel wrote it."""
    square = node.op == p.Binary("multiply") and len(set(node.operands)) == 1
    measures = square or isinstance(node.op, p.Reduce) or is_checksum(node)
    return measures and not node.type.per_example


def _sunk(node: Node, permutation: Axes) -> Node | None:
    """The node, computed on operands whose axis `permutation[i]` is its own operands' axis i."""
    back = inverse(permutation)
    outer = permutation
    match op := node.op:
        case _ if isinstance(op, ELEMENTWISE):
            pass
        case p.Slice(start, stop, step):
            op = p.Slice(sizes(start, back), sizes(stop, back), sizes(step, back))
        case p.Pad(low, high, interior, value):
            op = p.Pad(sizes(low, back), sizes(high, back), sizes(interior, back), value)
        case p.Reverse(axes):
            op = p.Reverse(sizes(permutation, axes))
        case p.Concat(axis):
            op = p.Concat(permutation[axis])
        case p.Reduce(reduction, axes):
            op = p.Reduce(reduction, tuple(sorted(sizes(permutation, axes))))
            outer = ranks(sizes(permutation, other_axes(len(permutation), axes)))
        case p.Reshape(shape):
            order = _reshaped_order(node.operands[0].shape, shape, permutation)
            if order is None:
                return None
            op, outer = p.Reshape(sizes(shape, order)), inverse(order)
        case p.Pool() | p.PoolArgMax() | p.PoolAdjoint():
            slid = permutation[-op.window.rank :]
            if list(slid) != sorted(slid):  # the taps would be numbered in another order
                return None
            op = replace(op, window=_permuted_window(op.window, back))
            if isinstance(op, p.PoolAdjoint):
                op = replace(op, space=sizes(node.shape, back))
        case _:
            return None
    return permuted(op(*(permuted(x, back) for x in node.operands)), outer)


def _reshaped_order(before: Shape, after: Shape, permutation: Axes) -> Axes | None:
    """The axes of `after` as they lie in memory, if the reshape merges only neighbours there."""
    if 1 in before or 1 in after:
        return None
    old, new = ([prod(shape[:axis]) for axis in range(len(shape) + 1)] for shape in (before, after))
    groups: dict[int, range] = {}  # by its place in memory, each run of axes that is reshaped alone
    for start, stop in pairwise(sorted({*old} & {*new})):
        places = permutation[old.index(start) : old.index(stop)]
        if any(second != first + 1 for first, second in pairwise(places)):
            return None
        groups[places[0]] = range(new.index(start), new.index(stop))
    return tuple(axis for place in sorted(groups) for axis in groups[place])


def sink_reshapes(graph: Graph) -> Graph:
    """f(reshape(x)) = reshape(f(x)), for elementwise f and a reshape that halves the last axis.

    The other operands must be constants, or vary along that axis alone. XLA:CPU doesn't vectorise
    a loop that has to divide its innermost index.
    """

    def rule(node: Node, _: Node) -> Node | None:
        reshaped = (x for x in node.operands if isinstance(x.op, p.Reshape) and x.type.per_example)
        source = next(reshaped, None)
        if not isinstance(node.op, ELEMENTWISE) or source is None or node.rank < 2:
            return None
        shape, channels = source.operands[0].shape, node.shape[-1]
        if len(shape) != node.rank or shape[-1] != 2 * channels:
            return None

        def unshaped(x: Node) -> Node | None:
            if isinstance(x.op, p.Reshape) and x.operands[0].shape == shape:
                return x.operands[0]
            if x.type.kind != REAL or (vector := along(x, x.rank - 1)) is None:
                return None
            if (value := b.filled_with(x)) is not None:
                return b.constant(value, shape)
            repeated = p.Concat(0)(vector, vector)
            return b.broadcast(repeated, shape, (len(shape) - 1,))

        operands = [y for x in node.operands if (y := unshaped(x))]
        return source.op(node.op(*operands)) if len(operands) == len(node.operands) else None

    return rewrite(graph, rule)


def _permuted_window(window: Window, order: Axes) -> Window:
    """The window over all axes, one cell wide on those that it doesn't slide over."""
    lead = len(order) - window.rank
    size, stride, dilation = (
        sizes((1,) * lead + each, order) for each in (window.size, window.stride, window.dilation)
    )
    padding = ((0, 0),) * lead + window.padding
    return Window(size, stride, dilation, tuple(padding[axis] for axis in order))
