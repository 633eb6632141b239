"""Random probes: test one product's result against that product's own operands.

A product r = f(a, b) is linear in each operand, so a projection of r is the product of projected
operands, at a fraction of the cost (Freivalds, 1977). For y = xW and random vectors u and v:

    y·u = x·(Wu)        vᵀ·dW·u = Σₜ (xₜ·v)(dyₜ·u)        dx·v = dy·(Wᵀv)

docs/checksums.md derives the thresholds.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from math import fsum, hypot, prod, sqrt

from . import build as b
from . import primitives as p
from .cost import terms
from .node import Node
from .types import Axes, other_axes, sizes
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
    """⟨f(x), u ⊗ r⟩ = ⟨x, fᵀ(u ⊗ r)⟩ for each group, where f is a conv or its input adjoint, u
    weighs its channels and r its positions. fᵀ(u ⊗ r) is one image for the whole batch."""
    image, kernel = product.operands
    conv = conv_of(product)
    forward = isinstance(product.op, p.Conv)
    out, each, *window = kernel.shape
    groups, (channels, *space) = conv.groups, product.shape

    u, r = _vector(channels, 0), _outer([_draw(n, 1 + axis) for axis, n in enumerate(space)])
    got = u * _over_space(product, r)

    blocks = b.reshape(_taps_first(kernel), (conv.window.taps, each, groups, out // groups))
    within = p.Dot(((1,), (3 if forward else 1,)), ((0,), (2,)))
    thin = b.transpose(within(b.reshape(u, (groups, channels // groups)), blocks), (1, 0, 2))
    shifts = [
        _shifts(conv.window, axis, inner, outer, forward)
        for axis, (inner, outer) in enumerate(zip(image.shape[1:], space, strict=True))
    ]
    if conv.window.taps == 1:  # that image is an outer product, and needn't be laid out
        expected = b.reshape(thin, image.shape[:1]) * _over_space(image, _outer([*chain(*shifts)]))
    else:
        seen = b.reshape(thin, (*window, image.shape[0]))
        for rows in reversed(shifts):
            matrix = p.Constant(tuple(chain(*rows)), (len(rows), len(rows[0])))()
            seen = p.Dot(((0,), (len(window) - 1,)))(matrix, seen)
        expected = _over_space(image, b.transpose(seen, (len(window), *range(len(window)))))

    length = channels // groups + (prod(space) + prod(image.shape[1:])) / terms(product, 1)
    return _by_group(got, groups) - _by_group(expected, groups), length


def _shifts(window: Window, axis: int, inner: int, outer: int, forward: bool) -> list[list[float]]:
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
    return rows


def _probe_kernel_adjoint(product: Node, conv: p.Conv) -> tuple[Node, float]:
    """dW·(v ⊗ k) = Σ dy · conv(x·v, k) for each output channel, where v weighs the input channels
    of a group and k the taps. Where the conv is a dense layer, x and dy can trade places."""
    (x, dy), (out, each, *window) = product.operands, product.shape
    groups = conv.groups
    k = _outer([_draw(n, 2 + axis) for axis, n in enumerate(window)])
    taps = tuple(range(k.rank))
    got, axis = p.Dot((taps, taps))(k, _taps_first(product)), 0
    dense = prod(window) == prod(conv.window.stride) == groups == 1 and x.shape[1:] == dy.shape[1:]
    if dense and out < each:
        x, dy, each, axis = dy, x, out, 1

    v, space = _vector(each, 0), x.shape[1:]
    got = p.Dot(((axis,), (0,)))(got, v) if each > 1 else b.reshape(got, dy.shape[:1])
    if each == 1:
        planes = x
    elif groups == 1:
        planes = b.reshape(_weighed(x, v, 0), (1, *space))
    else:
        planes = _weighed(b.reshape(x, (groups, each, *space)), v, 1)
    moved = _slid(planes, conv.window)
    if groups == 1:
        moved = b.reshape(moved, dy.shape[1:])
    elif groups < out:
        shape = (groups, out // groups, *dy.shape[1:])
        moved = b.reshape(b.broadcast(moved, shape, other_axes(len(shape), (1,))), dy.shape)
    return got - over_examples(_over_space(dy, moved)), each + conv.window.taps


def _slid(x: Node, window: Window) -> Node:
    """The conv of each plane with a kernel of random factors, an axis at a time."""
    low, high = zip((0, 0), *window.padding, strict=True)
    positions = window.output(x.shape[1:])
    if any(low + high):
        x = p.Pad(low, high, (0,) * x.rank, 0)(x)
    for axis, size in enumerate(window.size):
        stride, dilation = window.stride[axis], window.dilation[axis]
        span = (positions[axis] - 1) * stride + 1
        x = b.total(
            weight * b.slice_axis(x, 1 + axis, tap * dilation, tap * dilation + span, stride)
            for tap, weight in enumerate(_draw(size, 2 + axis))
        )
    return x


def conv_of(product: Node) -> p.Conv:
    op = product.op
    assert isinstance(op, p.Conv | p.ConvInputAdjoint | p.ConvKernelAdjoint)
    return op if isinstance(op, p.Conv) else op.conv


def _size(product: Node) -> Node:
    """Only the parts of the operands in one group, or at one paired index, meet."""
    if not isinstance(product.op, p.Dot):
        conv = conv_of(product)
        first, second = (_by_group(total_squares(x, 1), conv.groups) for x in product.operands)
        return conv.window.taps * b.sum_all(first * second)
    each = product.type.per_example and all(x.type.per_example for x in product.operands)
    first, second = (
        (_squares if each else total_squares)(
            b.transpose(x, paired + other_axes(x.rank, paired)), len(paired)
        )
        for x, paired in zip(product.operands, product.op.paired, strict=True)
    )
    return over_examples(b.sum_all(first * second))


def _squares(x: Node, kept: int) -> Node:
    """Σ x² over all but the first axes, and never too small for want of range."""
    return b.sum_axes(x * x, tuple(range(kept, x.rank))) + prod(x.shape[kept:]) * SMALLEST_SQUARE


def total_squares(x: Node, kept: int) -> Node:
    """And over the examples."""
    if not x.type.per_example:
        return _squares(x, kept)
    least = prod(x.shape[kept:]) * SMALLEST_SQUARE * p.BatchSize()()
    return b.batch_sum(b.sum_axes(x * x, tuple(range(kept, x.rank)))) + least


def _over_space(image: Node, weights: Node) -> Node:
    """Σ image · weights for each channel. The weights are an image too, or one plane for all."""
    space = tuple(range(1, image.rank))
    if weights.rank < image.rank:
        weights = b.broadcast(weights, image.shape, space)
    return b.sum_axes(image * weights, space)


def _by_group(channels: Node, groups: int) -> Node:
    return b.sum_axes(b.reshape(channels, (groups, channels.shape[0] // groups)), (1,))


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


def _weighed(x: Node, vector: Node, axis: int) -> Node:
    """Unlike a dot, this takes x in any layout."""
    return b.sum_axes(x * b.broadcast(vector, x.shape, (axis,)), (axis,))


def _taps_first(kernel: Node) -> Node:
    """[..window, in, out], as the tuned targets hold a kernel."""
    return b.transpose(kernel, (*range(2, kernel.rank), 1, 0))


def _outer(vectors: Sequence[Sequence[float]]) -> Node:
    shape = tuple(map(len, vectors))
    first, *rest = (
        b.broadcast(p.Constant(tuple(x), (len(x),))(), shape, (axis,))
        for axis, x in enumerate(vectors)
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
        return (0.9,)
    rng = random.Random(f"{size} {salt}")
    while True:
        drawn = [(0.5 + rng.random()) * (1 if rng.random() < 0.5 else -1) for _ in range(size)]
        norm = hypot(*drawn)
        if 0.5 < abs(fsum(drawn)) / norm < 1.2:
            return tuple(x * sqrt(size) / norm for x in drawn)
