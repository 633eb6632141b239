"""Channels last: transpose around each convolution, then let the transpositions cancel."""

from dataclasses import replace

from ..graph import primitives as p
from ..graph.graph import Graph, rewrite
from ..graph.node import Node
from ..graph.types import Axes, inverse, other_axes, sizes
from ..graph.window import Window
from .arrange import ELEMENTWISE, permuted, ranks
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

    A transposition so moves on until it meets its inverse, or an op such as a reshape.
    """

    def rule(node: Node, _: Node) -> Node | None:
        if isinstance(node.op, p.Transpose):
            return permuted(node.operands[0], node.op.permutation)
        for x in node.operands:
            if isinstance(x.op, p.Transpose) and x.type.per_example:
                return _sunk(node, x.op.permutation)
        return None

    return rewrite(graph, rule)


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


def _permuted_window(window: Window, order: Axes) -> Window:
    """The window over all axes, one cell wide on those that it doesn't slide over."""
    lead = len(order) - window.rank
    size, stride, dilation = (
        sizes((1,) * lead + each, order) for each in (window.size, window.stride, window.dilation)
    )
    padding = ((0, 0),) * lead + window.padding
    return Window(size, stride, dilation, tuple(padding[axis] for axis in order))
