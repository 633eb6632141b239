"""The forms of channels-last convolution that XLA:CPU runs fastest."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

from ..graph import build as b
from ..graph import primitives as p
from ..graph.graph import Graph, rewrite
from ..graph.node import Node
from ..graph.types import Shape, other_axes
from ..graph.window import Window
from .arrange import padded, sliced, spliced, spread
from .fusion import sums_of_few
from .primitives import (
    ChannelsLast,
    Convolution,
    ExchangedKernelAdjoint,
    Fence,
    OuterSum,
    conv_of,
)

MOST_SHIFTS = 128
"""Beyond so many taps, a loop with a term for each takes too long to compile."""
NARROW = 16
"""Up to so many channels fill only one vector register."""


def rewrite_convs(graph: Graph, rule: Callable[[Convolution, Node, Node], Node | None]) -> Graph:
    def on_convs(node: Node, _: Node) -> Node | None:
        return rule(node.op.op, *node.operands) if isinstance(node.op, ChannelsLast) else None

    return rewrite(graph, on_convs)


def taps_of(x: Node, window: Window) -> list[Node]:
    """For each tap, the cell that it reads at each position of the window."""
    source = padded(x, window.padding)
    if window.taps > 1:  # or XLA reads the middle tap from x, and computes x a second time for it
        source = Fence()(source)
    return [sliced(source, cells) for cells in window.slices(x.shape[:-1])]


def pointwise_as_dot(graph: Graph) -> Graph:
    """An ungrouped conv with one tap is a matrix product over the channels, as are its adjoints."""

    def rule(op: Convolution, x: Node, other: Node) -> Node | None:
        window = conv_of(op).window
        if window.taps > 1 or conv_of(op).groups > 1:
            return None
        channels = (window.rank,)
        match op:
            case p.Conv():
                matrix = b.reshape(other, other.shape[-2:])
                return p.Dot((channels, (0,)))(*taps_of(x, window), matrix)
            case p.ConvInputAdjoint(_, cells):
                matrix = b.transpose(b.reshape(other, other.shape[-2:]), (1, 0))
                x = p.Dot((channels, (0,)))(x, matrix)
                for axis, (low, _) in enumerate(window.padding):
                    x = spread(x, axis, window.stride[axis])
                    x = padded(x, [(-low, cells[axis] + low - x.shape[axis])], axis)
                return x
            case p.ConvKernelAdjoint():
                matrix = outer_sum(taps_of(x, window)[0], other)
                return b.reshape(matrix, window.size + matrix.shape)

    return rewrite_convs(graph, rule)


def outer_sum(x: Node, y: Node) -> Node:
    space, widths = tuple(range(x.rank - 1)), (x.shape[-1], y.shape[-1])
    if x.type.per_example and space[1:] and (min(widths) == 1 or max(widths) < 4):
        # XLA:CPU adds so thin a product's terms one by one, and equal terms all round one way.
        rows = p.Dot((space[1:], space[1:]), ((0,), (0,)))(x, y)
        return b.batch_sum(b.sum_axes(rows, (0,)))
    return OuterSum()(x, y) if x.type.per_example else p.Dot((space, space))(x, y)


def depthwise_as_shifts(graph: Graph) -> Graph:
    """A conv whose groups are single channels is Σ shifted image × one weight for each channel.

    So is its input adjoint. Its kernel adjoint is Σ shifted image × cotangent, for each tap.
    XLA:CPU makes vectorised loops of these, where its grouped convolution is very slow.
    """

    def rule(op: Convolution, x: Node, other: Node) -> Node | None:
        window, groups = conv_of(op).window, conv_of(op).groups
        # Depthwise means one channel in and one out for each group.
        depthwise = x.shape[-1] == other.shape[-1] == groups
        if isinstance(op, p.ConvInputAdjoint):
            depthwise &= other.shape[-2] == 1
        if not depthwise or groups == 1 or window.taps > MOST_SHIFTS:
            return None
        match op:
            case p.Conv():
                return _weighted_shifts(x, other, window, ())
            case p.ConvInputAdjoint(_, space):
                x, kernel, sliding = _by_phases(x, other, window, space)
                return _interleaved(_weighted_shifts(x, kernel, sliding, window.stride), space)
            case p.ConvKernelAdjoint():
                sums = [_sum_over_space(tap * other) for tap in taps_of(x, window)]
                return b.reshape(p.Concat(0)(*sums), (*window.size, 1, groups))

    return rewrite_convs(graph, rule)


def _weighted_shifts(x: Node, kernel: Node, window: Window, phases: Shape) -> Node:
    """A depthwise conv. With `phases`, [..window, ..phases, 1, c] gives [n₁, phase₁, .., c]."""
    channels = x.shape[-1]
    shape = window.output(x.shape[:-1])
    if phases:
        shape = tuple(n for pair in zip(shape, phases, strict=True) for n in pair)
    shape = (*shape, channels)
    phase_axes = tuple(range(1, 2 * len(phases), 2))
    rows = b.reshape(kernel, (window.taps, *phases, channels))

    def term(number: int, tap: Node) -> Node:
        weights = b.reshape(b.slice_axis(rows, 0, number, number + 1), rows.shape[1:])
        cells = b.broadcast(tap, shape, other_axes(len(shape), phase_axes))
        return cells * b.broadcast(weights, shape, (*phase_axes, len(shape) - 1))

    return Fence()(b.total(term(*each) for each in enumerate(taps_of(x, window))))


def _sum_over_space(terms: Node) -> Node:
    """Sum [..space, c] to [c], and over the batch: a few rows as they are made, then the rest."""
    partial = sums_of_few(terms, 0)
    total = b.sum_axes(partial, tuple(range(partial.rank - 1)))
    return b.batch_sum(total) if total.type.per_example else total


def _by_phases(y: Node, kernel: Node, window: Window, space: Shape) -> tuple[Node, Node, Window]:
    """The input adjoint as one conv of stride 1 for each phase of the stride.

    With the taps numbered from −low, x̄[m·stride + a] = Σᵤ ȳ[m − u] · w[u·stride + a]. This gives
    ȳ padded, those kernels as [..window, ..phases, in, out], and the window that slides them.
    """
    rank = window.rank
    dilation: list[int] = []
    padding: list[tuple[int, int]] = []
    for axis in range(rank):
        stride, reach, (low, _) = window.stride[axis], window.reach[axis], window.padding[axis]
        if stride > 1:
            kernel = spread(kernel, 2 * axis, window.dilation[axis])
            kernel = padded(kernel, [(-low % stride, (low - reach) % stride)], 2 * axis)
            reach = kernel.shape[2 * axis] // stride
        size = kernel.shape[2 * axis] // stride
        kernel = b.reshape(kernel, spliced(kernel.shape, 2 * axis, size, stride))
        ahead, positions = -(-low // stride), -(-space[axis] // stride)
        dilation.append(window.dilation[axis] if stride == 1 else 1)
        padding.append((reach - 1 - ahead, positions + ahead - y.shape[axis]))
    order = (*range(0, 2 * rank, 2), *range(1, 2 * rank, 2), 2 * rank, 2 * rank + 1)
    kernel = p.Reverse(tuple(range(rank)))(b.transpose(kernel, order))
    sliding = Window(kernel.shape[:rank], (1,) * rank, tuple(dilation), ((0, 0),) * rank)
    return padded(y, padding), kernel, sliding


def _interleaved(x: Node, space: Shape) -> Node:
    """[n₁, phase₁, .., c] as [..space, c]."""
    merged = tuple(prod(x.shape[2 * axis : 2 * axis + 2]) for axis in range(len(space)))
    return sliced(b.reshape(x, (*merged, x.shape[-1])), [slice(0, n) for n in space])


def adjoints_as_convs(graph: Graph) -> Graph:
    """An ungrouped conv's adjoints as channels-last convs with no zeros spread through the image.

    XLA:CPU has a fast kernel for no other form, and inside a loop it doesn't convert to this one.
    """

    def rule(op: Convolution, y: Node, other: Node) -> Node | None:
        window = conv_of(op).window
        match op:
            case p.ConvKernelAdjoint(conv):
                bare = replace(conv, window=replace(window, padding=((0, 0),) * window.rank))
                image = Fence()(padded(y, window.padding))  # or XLA moves the padding back
                return ExchangedKernelAdjoint(p.ConvKernelAdjoint(bare))(image, other)
            case p.ConvInputAdjoint(conv, space) if conv.groups == 1:
                rank = window.rank
                y, kernel, sliding = _by_phases(y, other, window, space)
                # [..window, ..phases, in, out] becomes [..window, out, phases × in].
                kernel = b.transpose(
                    kernel, (*range(rank), 2 * rank + 1, *range(rank, 2 * rank + 1))
                )
                kernel = b.reshape(
                    kernel, (*kernel.shape[: rank + 1], prod(kernel.shape[rank + 1 :]))
                )
                x = ChannelsLast(p.Conv(sliding))(y, kernel)
                if prod(window.stride) == 1:
                    return x
                x = b.reshape(x, (*x.shape[:-1], *window.stride, other.shape[-2]))
                pairs = tuple(axis + side for axis in range(rank) for side in (0, rank))
                return _interleaved(b.transpose(x, (*pairs, 2 * rank)), space)
            case _:
                return None

    return rewrite_convs(graph, rule)


def pair_columns(graph: Graph) -> Graph:
    """Give a narrow 2-D conv two output columns at each position, as twice the channels.

    For ungrouped, undilated convs of even width with few channels. The kernel holds the weights
    twice, one stride apart, and moves twice as far. Where the input has very few channels, as an
    image does, the columns of each move also become the channels of one column; with a stride and
    enough output channels, that alone is done.
    """

    def rule(op: Convolution, x: Node, kernel: Node) -> Node | None:
        if not isinstance(op, p.Conv) or op.window.rank != 2 or op.groups > 1:
            return None
        window = op.window
        (height, width), (rows, columns, inner, outer) = window.output(x.shape[:-1]), kernel.shape
        very_few = inner <= NARROW // 4
        narrow = very_few or max(inner, outer) <= NARROW
        if not narrow or width % 2 or columns == 1 or window.dilation[1] > 1:
            return None
        stride, (above, (low, high)) = window.stride[1], window.padding
        offsets = (0,) if outer > NARROW and stride > 1 else (0, stride)
        move = len(offsets) * stride
        block = move if very_few else 1
        size = -(-(columns + offsets[-1]) // block)
        copies = [padded(kernel, [(at, size * block - columns - at)], 1) for at in offsets]
        kernel = b.reshape(p.Concat(3)(*copies), (rows, size, block * inner, len(copies) * outer))
        window = replace(window, size=(rows, size), stride=(window.stride[0], move // block))
        if very_few:
            blocks = width // len(copies) + size - 1
            high = blocks * block - low - x.shape[1]
            x = padded(x, [above, (low, high)])
            x = b.reshape(x, (x.shape[0], blocks, block * inner))
            window = replace(window, padding=((0, 0), (0, 0)))
        return b.reshape(ChannelsLast(p.Conv(window))(x, kernel), (height, width, outer))

    return rewrite_convs(graph, rule)
