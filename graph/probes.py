"""Random probes: test one product's result against that product's own operands.

A product r = f(a, b) is linear in each operand, so a projection of r is the product of projected
operands, at a fraction of the cost (Freivalds, 1977). For y = xW and random vectors u and v:

    y·u = x·(Wu)        vᵀ·dW·u = Σₜ (xₜ·v)(dyₜ·u)        dx·v = dy·(Wᵀv)

docs/checksums.md derives the thresholds.
"""

import random
from dataclasses import dataclass
from functools import cache
from itertools import chain
from math import fsum, hypot, prod, sqrt

from . import build as b
from . import primitives as p
from .cost import terms
from .node import Node
from .types import Axes, Shape, other_axes, sizes
from .window import Window

SMALLEST_SQUARE = 2.0**-126
"""float32 flushes a smaller one to zero."""
HEAVY_TAILS = 64
"""A weight gradient's probe is one product of random projections, which now and then is many times
its usual size. Its own rounding gets this many times the variance."""


@dataclass(frozen=True)
class Squares:
    """Three shared scalars, each a sum of squares over the batch."""

    residual: Node
    rounding: Node
    """The variance that rounding may give the residual, in units of roundoff."""
    size: Node
    """Σ ‖row‖²·‖column‖² over the elements of the product, which bounds the product's own."""


def probe(product: Node) -> Squares:
    match product.op:
        case p.Dot():
            difference, length = _probe_dot(product, product.op)
        case p.ConvKernelAdjoint(conv):
            difference, length = _probe_kernel_adjoint(product, conv)
        case _:
            difference, length = _probe_conv(product)
    size, n = _size(product), count(product)
    # A sum of n terms rounds n partial sums, each about as large as the result.
    if product.type.per_example:  # whose norm would cost another pass, so its bound serves
        rounding = size + (n + length) / 12 * size
    else:
        result = _at_most(squared_norm(product), size)
        rounding = size + n / 12 * result + HEAVY_TAILS * length / 12 * (result + size / n)
    return Squares(squared_norm(difference), rounding, size)


def count(product: Node) -> Node:
    """How many terms each element of the product sums."""
    each = b.constant(terms(product, 1))
    over_batch = product.op.sums_batch and product.operands[0].type.per_example
    return each * p.BatchSize()() if over_batch else each


def squared_norm(x: Node) -> Node:
    return over_examples(b.sum_all(x * x))


def over_examples(x: Node) -> Node:
    return b.batch_sum(x) if x.type.per_example else x


# Each of these gives the difference of the two sides, and how many terms its own sums add in a row.


def _probe_dot(product: Node, dot: p.Dot) -> tuple[Node, float]:
    """Project the free axes of one operand: the shared one, if there is one. Under a sum over the
    batch, project both."""
    operands = list(product.operands)
    free = [dot.free(side, x.rank) for side, x in enumerate(operands)]
    cheaper = max((1, 0), key=lambda side: (bool(free[side]), not operands[side].type.per_example))
    contracted, paired = list(dot.contracted), list(dot.paired)
    result, length = product, 0
    for side in (1, 0) if dot.over_batch else (cheaper,):
        first = len(paired[0]) + side * len(free[0])
        result = _projected(result, tuple(range(first, first + len(free[side]))), side)
        length += sum(sizes(operands[side].shape, free[side]))
        left = other_axes(operands[side].rank, free[side])
        operands[side] = _projected(operands[side], free[side], side)
        contracted[side] = tuple(map(left.index, contracted[side]))
        paired[side] = tuple(map(left.index, paired[side]))
    thin = p.Dot((contracted[0], contracted[1]), (paired[0], paired[1]), dot.over_batch)
    return result - thin(*operands), length


def _probe_conv(product: Node) -> tuple[Node, float]:
    """For a conv or its input adjoint. Projecting the result's channels leaves a thin kernel."""
    image, kernel = product.operands
    conv = conv_of(product)
    forward = isinstance(product.op, p.Conv)
    out, each, *window = kernel.shape
    groups, channels = conv.groups, product.shape[0]

    blocks = b.reshape(kernel, (groups, out // groups, each, *window))
    axis = 1 if forward else 2
    weights = b.reshape(_vector(channels, 0), (groups, blocks.shape[axis]))
    thin = p.Dot(((1,), (axis,)), ((0,), (0,)))(weights, blocks)
    thin = b.reshape(thin, (image.shape[0], *window))
    got = _dot_last(_channels_last(product), _vector(channels, 0))

    if conv.window.taps == 1:
        there = p.Conv(conv.window)
        if forward:
            expected = there(image, b.reshape(thin, (1, *thin.shape)))
        else:
            back = p.ConvInputAdjoint(there, got.shape)
            expected = back(image, b.reshape(thin, (out, 1, *window)))
        return got - b.reshape(expected, got.shape), channels

    # A thin conv with many taps is still slow, so project the positions too:
    # ⟨f(x), r⟩ = ⟨x, fᵀ(r)⟩, where fᵀ(r) is one image for the whole batch.
    seen = _channels_last(thin)
    for axis in reversed(range(len(window))):
        shifts = _shifts(conv.window, axis, image.shape[1 + axis], got.shape[axis], forward)
        seen = p.Dot(((0,), (len(window) - 1,)))(shifts, seen)
    difference = b.sum_all(got * _outer(got.shape, 1)) - b.sum_all(_channels_last(image) * seen)
    return difference, channels + (got.type.size + image.type.size) / terms(product, 1)


def _shifts(window: Window, axis: int, inner: int, outer: int, forward: bool) -> Node:
    """[taps, inner]: along one axis, the weight of the result's cell that each tap takes each of
    the operand's cells to."""
    drawn, (low, _) = _draw(outer, 1 + axis), window.padding[axis]
    rows = [[0.0] * inner for _ in range(window.size[axis])]
    for tap, row in enumerate(rows):
        for position in range(outer if forward else inner):
            cell = position * window.stride[axis] + tap * window.dilation[axis] - low
            source, target = (cell, position) if forward else (position, cell)
            if 0 <= source < inner and 0 <= target < outer:
                row[source] = drawn[target]
    return p.Constant(tuple(chain(*rows)), (len(rows), inner))()


def _probe_kernel_adjoint(product: Node, conv: p.Conv) -> tuple[Node, float]:
    """⟨dW, u ⊗ v ⊗ k⟩ = ⟨dy·u, conv(x·v, k)⟩, for each group."""
    groups, window = conv.groups, conv.window.size
    out, each = product.shape[0] // groups, product.shape[1]

    def within_groups(image: Node, salt: int) -> Node:
        space, channels = image.shape[1:], image.shape[0] // groups
        if channels == 1:
            return image
        cells = b.reshape(_channels_last(image), (*space, groups, channels))
        cells = _dot_last(cells, _vector(channels, salt))
        return b.transpose(cells, (len(space), *range(len(space))))

    x, dy = within_groups(product.operands[0], 0), within_groups(product.operands[1], 1)
    taps = _outer(window, 2)
    if groups == 1:
        moved = _slid(b.reshape(x, x.shape[1:]), conv.window)
        expected = b.reshape(over_examples(b.sum_all(moved * b.reshape(dy, dy.shape[1:]))), (1,))
    else:
        kernel = b.broadcast(taps, (groups, 1, *window), tuple(range(2, 2 + len(window))))
        expected = over_examples(b.sum_axes(conv(x, kernel) * dy, tuple(range(1, dy.rank))))

    got = b.reshape(product, (groups, out, each, prod(window)))
    for vector in (_vector(out, 1), _vector(each, 0), b.reshape(taps, got.shape[-1:])):
        got = p.Dot(((1,), (0,)))(got, vector)
    return got - expected, out + each + prod(window)


def _slid(x: Node, window: Window) -> Node:
    """The conv of one plane with a kernel of random factors, an axis at a time."""
    low, high = zip(*window.padding, strict=True)
    positions, x = window.output(x.shape), p.Pad(low, high, (0,) * x.rank, 0)(x)
    for axis, size in enumerate(window.size):
        stride, dilation = window.stride[axis], window.dilation[axis]
        span = (positions[axis] - 1) * stride + 1
        x = b.total(
            weight * b.slice_axis(x, axis, tap * dilation, tap * dilation + span, stride)
            for tap, weight in enumerate(_draw(size, 2 + axis))
        )
    return x


def conv_of(product: Node) -> p.Conv:
    op = product.op
    assert isinstance(op, p.Conv | p.ConvInputAdjoint | p.ConvKernelAdjoint)
    return op if isinstance(op, p.Conv) else op.conv


def _size(product: Node) -> Node:
    """Only the parts of the operands in one group, or at one paired index, meet."""
    if isinstance(product.op, p.Dot):
        taps = 1
        norms = [
            squares(b.transpose(x, paired + other_axes(x.rank, paired)), len(paired))
            for x, paired in zip(product.operands, product.op.paired, strict=True)
        ]
    else:
        conv = conv_of(product)
        taps = conv.window.taps
        norms = [_squares_by_group(x, conv.groups) for x in product.operands]
    if not (product.type.per_example and all(x.type.per_example for x in norms)):
        norms = [over_examples(x) for x in norms]
    return taps * over_examples(b.sum_all(norms[0] * norms[1]))


def _squares_by_group(x: Node, groups: int) -> Node:
    if groups == 1:
        return squares(x, 0)
    return b.sum_axes(b.reshape(squares(x, 1), (groups, x.shape[0] // groups)), (1,))


def squares(x: Node, kept: int) -> Node:
    """Σ x² over all but the first axes, and never too small for want of range."""
    return b.sum_axes(x * x, tuple(range(kept, x.rank))) + prod(x.shape[kept:]) * SMALLEST_SQUARE


def _at_most(x: Node, bound: Node) -> Node:
    """The bound also stands in for NaN, so that a wrong result can't spoil its own threshold."""
    return b.select(b.compare("lt", x, bound), x, bound)


# Projecting


def _projected(x: Node, axes: Axes, salt: int) -> Node:
    """Contract each axis with a random vector.

    With none, scale x: a probe that merely repeated its product would be merged with it.
    """
    if not axes:
        return x * 0.9
    for number, axis in reversed(list(enumerate(axes))):
        x = p.Dot(((axis,), (0,)))(x, _vector(x.shape[axis], 2 * number + salt))
    return x


def _channels_last(image: Node) -> Node:
    return b.transpose(image, (*range(1, image.rank), 0))


def _dot_last(x: Node, vector: Node) -> Node:
    return p.Dot(((x.rank - 1,), (0,)))(x, vector)


def _outer(shape: Shape, salt: int) -> Node:
    first, *rest = (
        b.broadcast(_vector(size, salt + axis), shape, (axis,)) for axis, size in enumerate(shape)
    )
    return prod(rest, start=first)


def _vector(size: int, salt: int) -> Node:
    return p.Constant(_draw(size, salt), (size,))()


@cache
def _draw(size: int, salt: int) -> tuple[float, ...]:
    """Random signs and magnitudes, with a mean square of 1.

    No element is near zero, so no single cell escapes. Their sum is about their norm, so an error
    that is the same in all cells counts as much as one that isn't.
    """
    if size == 1:
        return (1.0,)
    rng = random.Random(f"{size} {salt}")
    while True:
        drawn = [(0.5 + rng.random()) * (1 if rng.random() < 0.5 else -1) for _ in range(size)]
        norm = hypot(*drawn)
        if 0.5 < abs(fsum(drawn)) / norm < 1.2:
            return tuple(x * sqrt(size) / norm for x in drawn)
