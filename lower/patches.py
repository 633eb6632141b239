"""Ungrouped convs and their kernel adjoints as matrix products, on copies of shifted images."""

from dataclasses import replace
from math import prod

from ..graph import build as b
from ..graph import primitives as p
from ..graph.graph import Graph
from ..graph.node import Node
from ..graph.window import Window
from .convolutions import NARROW, outer_sum, rewrite_convs, taps_of
from .primitives import ChannelsLast, Convolution

WIDE = 128
FEWEST_POSITIONS = 256
MOST_STACKED = 8
"""XLA:CPU fuses a concatenation with the slices that it joins only up to so many."""
MOST_COPIED = 1 << 22
"""Of one example's elements, unless the copies are within a few times the conv's own images."""
COPY = 100
"""What it costs to copy an element, in multiply-adds."""


def conv_as_dot(graph: Graph) -> Graph:
    """A conv is a product with its image's patches, where laying those out costs little.

    That is beside the products of many output channels, or where its kernel adjoint needs them too.
    """
    adjoints = {x.op.op for x in graph.nodes if isinstance(x.op, ChannelsLast)}

    def rule(op: Convolution, x: Node, kernel: Node) -> Node | None:
        if not isinstance(op, p.Conv) or not _has_patches(op):
            return None
        wide = kernel.shape[-1] >= WIDE and x.shape[-1] >= NARROW
        if not wide and not (op.window.stride[0] > 1 and p.ConvKernelAdjoint(op) in adjoints):
            return None
        patches = _patches(x, op.window)
        matrix = b.reshape(kernel, (patches.shape[-1], kernel.shape[-1]))
        y = p.Dot(((op.window.rank,), (0,)))(patches, matrix)
        return y if _fits(patches, x, y) else None

    return rewrite_convs(graph, rule)


def kernel_adjoint_as_dot(graph: Graph) -> Graph:
    """A kernel adjoint is the product of ȳ with the image's patches.

    Where it copies less, the image is shifted only across, and ȳ is shifted down in its place:
    w̄[i, j] = Σ x[r, c + j] · ȳ[r − i, c]. A 3×3 window then makes three copies of each, not nine.
    XLA:CPU's own conv is left only an unstrided window with few channels or a small image.
    """

    def rule(op: Convolution, x: Node, y: Node) -> Node | None:
        if not isinstance(op, p.ConvKernelAdjoint) or not _has_patches(op.conv):
            return None
        window, inner, outer = op.conv.window, x.shape[-1], y.shape[-1]
        large = inner * outer > NARROW**2 and prod(y.shape[:-1]) >= FEWEST_POSITIONS
        if window.stride[0] == 1 and outer < WIDE and not large:
            return None
        kernel, shifted = (*window.size, inner, outer), y
        if _gains_by_shifting_both(window, inner, y):
            shifted, window = _shifted_down(y, window), replace(window, size=(1, *window.size[1:]))
        patches = _patches(x, window)
        if not (_fits(patches, x, y) and _fits(shifted, x, y)):
            return None
        sums = outer_sum(shifted, patches)
        sums = p.Reverse((0,))(b.reshape(sums, (sums.shape[0] // outer, outer, sums.shape[1])))
        return b.reshape(b.transpose(sums, (0, 2, 1)), kernel)

    return rewrite_convs(graph, rule)


def _gains_by_shifting_both(window: Window, inner: int, y: Node) -> bool:
    rows, outer = window.size[0], y.shape[-1]
    products, more_rows = window.taps * inner * outer, 1 + (window.reach[0] - 1) / y.shape[0]
    one = products + COPY * window.taps * inner
    both = more_rows * (products + COPY * (window.taps // rows * inner + rows * outer))
    return window.stride[0] == 1 and both < one


def _shifted_down(y: Node, window: Window) -> Node:
    """ȳ[r − i] at each row r of the padded image, from the last i to the first."""
    ones, edge = (1,) * (window.rank - 1), window.reach[0] - 1
    padding = ((edge, edge), *[(0, 0)] * len(ones))
    return _patches(y, Window((window.size[0], *ones), (1, *ones), window.dilation, padding))


def _fits(copies: Node, x: Node, y: Node) -> bool:
    return copies.type.size <= max(MOST_COPIED, 4 * (x.type.size + y.type.size))


def _has_patches(conv: p.Conv) -> bool:
    return conv.groups == 1 and max(conv.window.size) <= MOST_STACKED


def _patches(x: Node, window: Window) -> Node:
    """[..space, c] gives [..positions, taps × c]."""
    rank, positions = window.rank, window.output(x.shape[:-1])
    parts = [b.reshape(tap, (*positions, *[1] * rank, x.shape[-1])) for tap in taps_of(x, window)]
    for axis, size in reversed(list(enumerate(window.size, rank))):
        parts = [p.Concat(axis)(*parts[at : at + size]) for at in range(0, len(parts), size)]
    return b.reshape(parts[0], (*positions, window.taps * x.shape[-1]))
