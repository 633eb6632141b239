"""The derivative of each primitive, as what its cotangent gives to one of its operands."""

from math import pi, prod, sqrt

from . import build as b
from . import primitives as p
from .node import Node
from .types import Axes, inverse, other_axes, sizes
from .window import Window


def pull_back(y: Node, side: int, dy: Node) -> Node:
    """(∂y/∂x)ᵀ·dy, for the real operand x = y.operands[side].

    It has the shape of x. Where x is shared and y is not, it is each example's part, which the
    caller sums. Decisions (which side of a kink, which cell of a window) are nodes of their own,
    so the rest of a derivative is smooth.
    """
    x = y.operands[side]
    other = y.operands[side - 1]  # of two operands, the one that isn't x
    match y.op:
        case p.Unary(function):
            return _unary(function, x, y, dy)
        case p.Binary(function):
            return _binary(function, side, y, dy)
        case p.Select():
            return _gate(y.operands[0], side == 1, dy)

        case p.Reshape():
            return b.reshape(dy, x.shape)
        case p.Transpose(permutation):
            return b.transpose(dy, inverse(permutation))
        case p.Broadcast(_, axes):
            return b.sum_axes(dy, other_axes(y.rank, axes))
        case p.Slice(start, _, step):
            cells = zip(x.shape, start, step, y.shape, strict=True)
            high = tuple(size - (first + (n - 1) * by + 1) for size, first, by, n in cells)
            return p.Pad(start, high, tuple(by - 1 for by in step))(dy)
        case p.Pad(low, high, interior):
            stop = tuple(size - after for size, after in zip(y.shape, high, strict=True))
            return p.Slice(low, stop, tuple(gap + 1 for gap in interior))(dy)
        case p.Reverse():
            return y.op(dy)
        case p.Concat(axis):
            start = sum(part.shape[axis] for part in y.operands[:side])
            return b.slice_axis(dy, axis, start, start + x.shape[axis])
        case p.Take():
            return p.TakeAdjoint(x.shape[0])(dy, other)
        case p.TakeAdjoint():
            return p.Take()(dy, other)

        case p.Reduce("sum", axes):
            return b.broadcast(dy, x.shape, other_axes(x.rank, axes))
        case p.Reduce("max", axes):
            return _to_first_maximum(x, axes, dy)
        case p.BatchSum() | p.Replicate():
            return dy

        case p.Dot():
            return _dot(y.op, side, x, other, dy)
        # ⟨dy, conv(x, w)⟩ is linear in each of its three tensors. Conv and its two adjoints are
        # its three partial derivatives, so the derivative of one is made of the other two.
        case p.Conv() as conv:
            if side == 0:
                return p.ConvInputAdjoint(conv, x.shape[1:])(dy, other)
            return p.ConvKernelAdjoint(conv)(other, dy)
        case p.ConvInputAdjoint(conv):
            return conv(dy, other) if side == 0 else p.ConvKernelAdjoint(conv)(dy, other)
        case p.ConvKernelAdjoint(conv):
            if side == 0:
                return p.ConvInputAdjoint(conv, x.shape[1:])(other, dy)
            return conv(other, dy)

        case p.Pool(reduction, window):
            choice = [p.PoolArgMax(window)(x)] if reduction == "max" else []
            return p.PoolAdjoint(window, x.shape[-window.rank :])(dy, *choice)
        case p.PoolAdjoint(window):
            if len(y.operands) == 1:
                return p.Pool("sum", window)(dy)
            return _chosen_taps(window, dy, other)
        case _:
            raise NotImplementedError(f"{y.op} has no derivative rule")


def _unary(function: p.UnaryFunction, x: Node, y: Node, dy: Node) -> Node:
    match function:
        case "negate":
            return -dy
        case "exp":
            return dy * y
        case "expm1":
            return dy * b.unary("exp", x)
        case "log":
            return dy / x
        case "log1p":
            return dy / (1 + x)
        case "sqrt":
            return dy / (2 * y)
        case "rsqrt":
            return dy * (-0.5 * y / x)
        case "tanh":
            return dy * ((1 - y) * (1 + y))
        case "sigmoid":
            return dy * (y * (1 - y))
        case "erf":
            return dy * (2 / sqrt(pi) * b.unary("exp", -(x * x)))
        case "sin":
            return dy * b.unary("cos", x)
        case "cos":
            return -dy * b.unary("sin", x)


def _binary(function: p.BinaryFunction, side: int, y: Node, dy: Node) -> Node:
    left, right = y.operands
    first = side == 0
    match function:
        case "add":
            return dy
        case "subtract":
            return dy if first else -dy
        case "multiply":
            return dy * (right if first else left)
        case "divide":
            return dy / right if first else -(dy * y) / right
        case "power" if first and (n := b.filled_with(right)):
            return dy * (n * left ** (n - 1))
        case "power" if first:  # x⁰ is constant, even at 0, where x⁻¹ is not finite
            return dy * (right * left ** b.select(b.compare("eq", right, 0), 0, right - 1))
        case "power":  # and so is 0ˣ, though log 0 is not finite
            return dy * (y * b.unary("log", b.select(b.compare("eq", left, 0), 1, left)))
        case "maximum":
            return _gate(b.compare("ge", left, right), first, dy)
        case "minimum":
            return _gate(b.compare("le", left, right), first, dy)


def _gate(condition: Node, passes: bool, dy: Node) -> Node:
    return b.select(condition, dy, 0) if passes else b.select(condition, 0, dy)


def _to_first_maximum(x: Node, axes: Axes, dy: Node) -> Node:
    """Lay the reduced axes out as one, last, and give dy to the cell that wins there."""
    kept = other_axes(x.rank, axes)
    order = kept + tuple(sorted(axes))
    flat = (*dy.shape, prod(sizes(x.shape, axes)))
    lead = tuple(range(dy.rank))
    winner = p.ArgMax(dy.rank)(b.reshape(b.transpose(x, order), flat))
    position = b.broadcast(p.Iota(flat[-1])(), flat, (dy.rank,))
    won = b.compare("eq", position, b.broadcast(winner, flat, lead))
    dx = b.select(won, b.broadcast(dy, flat, lead), 0)
    return b.transpose(b.reshape(dx, sizes(x.shape, order)), inverse(order))


def _dot(dot: p.Dot, side: int, x: Node, other: Node, dy: Node) -> Node:
    """Contract dy with the other operand over the axes that came from it alone."""
    free, other_free = dot.free(side, x.rank), dot.free(1 - side, other.rank)
    paired = len(dot.paired[side])
    start = paired + (len(free) if side == 0 else 0)
    in_dy = tuple(range(start, start + len(other_free))), tuple(range(paired))
    in_other = other_free, dot.paired[1 - side]
    # What is left of the other operand is the axes that it contracted with x, in its own order.
    partners = sorted(zip(dot.contracted[1 - side], dot.contracted[side], strict=True))
    contracted = tuple(axis for _, axis in partners)
    if side == 0:
        dx = p.Dot((in_dy[0], in_other[0]), (in_dy[1], in_other[1]))(dy, other)
        return b.transpose(dx, inverse(dot.paired[side] + free + contracted))
    dx = p.Dot((in_other[0], in_dy[0]), (in_other[1], in_dy[1]))(other, dy)
    return b.transpose(dx, inverse(dot.paired[side] + contracted + free))


def _chosen_taps(window: Window, x: Node, choice: Node) -> Node:
    """From each window of x, the tap that `choice` names."""
    lead = x.rank - window.rank
    low, high = ((0,) * lead + amounts for amounts in zip(*window.padding, strict=True))
    padded = p.Pad(low, high, (0,) * x.rank)(x)

    def tap(number: int, cells: tuple[slice, ...]) -> Node:
        ranges = [(0, n, 1) for n in x.shape[:lead]] + [(c.start, c.stop, c.step) for c in cells]
        start, stop, step = zip(*ranges, strict=True)
        chosen = b.compare("eq", choice, b.constant(number, choice.shape, choice.type.kind))
        return b.select(chosen, p.Slice(start, stop, step)(padded), 0)

    return b.total(tap(*each) for each in enumerate(window.slices(x.shape[lead:])))
