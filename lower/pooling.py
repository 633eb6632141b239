"""Pooling and its gradients from slices.

`select_and_scatter` is never used: engines disagree on which cell of a tie it picks.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import product
from math import inf, prod

from ..graph import build as b
from ..graph import primitives as p
from ..graph.graph import Graph, rewrite
from ..graph.node import Node
from ..graph.types import Index, Shape, other_axes, sizes
from ..graph.window import Window
from .arrange import padded, sliced, spliced, spread

MOST_SHIFTS = 16


def expand_gradients(graph: Graph) -> Graph:
    """Replace `PoolArgMax` and `PoolAdjoint`, which StableHLO has no op for."""

    def rule(node: Node, _: Node) -> Node | None:
        match node.op:
            case p.PoolArgMax(window):
                return _first_maximum(node.operands[0], window)
            case p.PoolAdjoint(window, space):
                return _adjoint(window, space, *node.operands)
            case _:
                return None

    return rewrite(graph, rule)


def pool_as_shifts(graph: Graph) -> Graph:
    """A pool with a small window is the sum, or the maximum, of one strided slice for each tap.

    XLA:CPU vectorises that, and fuses it with the ops around it.
    """

    def rule(node: Node, _: Node) -> Node | None:
        if not isinstance(node.op, p.Pool) or node.op.window.taps > MOST_SHIFTS:
            return None
        (x,), window = node.operands, node.op.window
        first = x.rank - window.rank
        summing = node.op.reduction == "sum"
        source = padded(x, window.padding, first, 0 if summing else -inf)
        taps = [sliced(source, cells, first) for cells in window.slices(x.shape[first:])]
        return reduce(p.Binary("add" if summing else "maximum"), taps)

    return rewrite(graph, rule)


def _axes(window: Window, rank: int) -> Iterator[tuple[int, Window]]:
    """Each axis of a tensor along which the window does anything, with the window's part there."""
    parts = zip(window.size, window.stride, window.dilation, window.padding, strict=True)
    for axis, (size, stride, dilation, padding) in enumerate(parts, rank - window.rank):
        if (size, stride, padding) != (1, 1, (0, 0)):
            yield axis, Window((size,), (stride,), (dilation,), (padding,))


def _first_maximum(x: Node, window: Window) -> Node:
    """Compare each tap with the best before it. NaN counts as the largest.

    Nothing is compared for equality with a maximum, which an engine may have computed apart,
    with other roundings.
    """
    first = x.rank - window.rank
    if not 1 < window.taps <= MOST_SHIFTS:
        return p.ArgMax(x.rank)(_unfolded(x, window))
    source = padded(x, window.padding, first, -inf)
    best, *taps = (sliced(source, cells, first) for cells in window.slices(x.shape[first:]))
    choice = b.constant(0, best.shape, Index(window.taps))
    for number, tap in enumerate(taps, 1):
        stays = p.Logic("or")(b.compare("ge", best, tap), b.compare("ne", best, best))
        choice = b.select(stays, choice, b.constant(number, best.shape, choice.type.kind))
        best = b.select(stays, best, tap)
    return choice


def _unfolded(x: Node, window: Window) -> Node:
    """Each window's taps along a new last axis, in row-major order."""
    rank = x.rank
    x = b.reshape(x, (*x.shape, 1))
    for axis, part in reversed(list(_axes(window, rank))):
        source = padded(x, part.padding, axis, -inf)
        x = p.Concat(rank)(
            *(sliced(source, cells, axis) for cells in part.slices((x.shape[axis],)))
        )
    return x


def _adjoint(window: Window, space: Shape, y: Node, choice: Node | None = None) -> Node:
    """Put an axis of taps after each axis of windows, then lay the windows over each other."""
    axes = list(_axes(window, y.rank))
    target = y.shape[: y.rank - window.rank] + space
    shape = y.shape
    for axis, part in reversed(axes):
        shape = spliced(shape, axis + 1, *part.size, count=0)
    tap_axes = tuple(axis + 1 + earlier for earlier, (axis, _) in enumerate(axes))
    cell_axes = other_axes(len(shape), tap_axes)

    x = p.Broadcast(shape, cell_axes)(y)
    if choice is not None:
        numbers = b.reshape(p.Iota(window.taps)(), sizes(shape, tap_axes))
        chosen = p.Broadcast(shape, cell_axes)(choice)
        x = b.select(b.compare("eq", chosen, p.Broadcast(shape, tap_axes)(numbers)), x, 0)
    for axis, part in axes:
        x = _overlaid(x, axis, part, target[axis])
    return x


def _overlaid(x: Node, axis: int, window: Window, cells: int) -> Node:
    """Merge [windows, taps], at `axis`, into the `cells` that they read, adding where they meet.

    Tap t = u·stride + a of window o is cell (o + u)·stride + a of the padded axis, so each u is
    one shift of the windows, and a reshape does the rest.
    """
    (stride,), (reach,), ((low, _),) = window.stride, window.reach, window.padding
    shifts = 1 if x.shape[axis] == 1 else -(-reach // stride)
    width = reach if x.shape[axis] == 1 else stride
    x = padded(spread(x, axis + 1, *window.dilation), [(0, shifts * width - reach)], axis + 1)
    x = b.total(
        padded(
            sliced(x, [slice(u * width, (u + 1) * width)], axis + 1), [(u, shifts - 1 - u)], axis
        )
        for u in range(shifts)
    )
    covered = x.shape[axis] * width
    x = b.reshape(x, spliced(x.shape, axis, covered, count=2))
    return padded(x, [(-low, cells + low - covered)], axis)


def overlaps_by_phases(graph: Graph) -> Graph:
    """The gradient of a strided max-pool with small windows that overlap, as a single loop.

    Cell m·stride + a is read by the windows m − u, as their tap u·stride + a. It adds up the
    cotangents of those that chose that tap, and nothing holds a cell for each tap of each window.
    """

    def rule(node: Node, _: Node) -> Node | None:
        if not isinstance(node.op, p.PoolAdjoint) or len(node.operands) < 2:
            return None
        window, space, (y, choice) = node.op.window, node.op.space, node.operands
        shifts = [-(-size // by) for size, by in zip(window.size, window.stride, strict=True)]
        plain = window.rank == y.rank and set(window.dilation) == {1}
        if not plain or window.taps > MOST_SHIFTS or not 1 < prod(shifts) < window.taps:
            return None
        moves = [n + count - 1 for n, count in zip(y.shape, shifts, strict=True)]
        shape = tuple(n for pair in zip(moves, window.stride, strict=True) for n in pair)
        cells, phases = (tuple(range(first, len(shape), 2)) for first in (0, 1))
        numbers = b.reshape(p.Convert()(p.Iota(window.taps)()), window.size)

        def term(*shift: int) -> Node:
            edges = [(u, count - 1 - u) for u, count in zip(shift, shifts, strict=True)]
            axes = zip(shift, window.stride, window.size, strict=True)
            taps = padded(numbers, [(-u * by, (u + 1) * by - size) for u, by, size in axes], 0, -1)
            chosen, shifted = (
                b.broadcast(padded(x, edges), shape, cells) for x in (p.Convert()(choice), y)
            )
            return b.select(b.compare("eq", chosen, b.broadcast(taps, shape, phases)), shifted, 0)

        x = b.total(term(*shift) for shift in product(*map(range, shifts)))
        x = b.reshape(x, tuple(n * by for n, by in zip(moves, window.stride, strict=True)))
        axes = zip(window.padding, space, x.shape, strict=True)
        return padded(x, [(-low, n + low - covered) for (low, _), n, covered in axes])

    return rewrite(graph, rule)
