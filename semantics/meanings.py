"""The meaning of each primitive. docs/primitives.md gives the same formulas in words."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod

import numpy as np

from ..graph import primitives as p
from ..graph.node import Node
from ..graph.types import Axes, Shape, other_axes
from . import windows
from .arrays import Array, dtype_of, shifted


def meaning(node: Node, operands: Sequence[Array], batch: int) -> Array:
    """The value of a node that is no argument. `batch` counts the examples of the whole batch."""
    shape = node.shape
    match node.op, *operands:
        case (p.Constant(values, _, kind),):
            cells = np.array(values, dtype_of(kind))
            return np.broadcast_to(cells.reshape(shape if len(values) > 1 else ()), (1, *shape))
        case (p.Iota(size),):
            return np.arange(size)[None]
        case (p.BatchSize(),):
            return np.array([float(batch)])

        case p.Unary(function), x:
            return _UNARY[function](x)
        case p.Binary(function), a, b:
            return _BINARY[function](a, b)
        case p.Compare(relation), a, b:
            return _RELATIONS[relation](np.real(a), np.real(b))
        case p.Logic(function), a, b:
            return _LOGIC[function](a, b)
        case p.Select(), condition, yes, no:
            return np.where(condition, yes, no)
        case p.Convert(), x:
            return x.astype(np.float64)
        case p.StopGradient(), x:
            return np.real(x)

        case p.Reshape(), x:
            return x.reshape(len(x), *shape)
        case p.Transpose(permutation), x:
            return x.transpose(0, *shifted(permutation))
        case p.Broadcast(_, axes), x:
            spread = np.expand_dims(x, shifted(other_axes(len(shape), axes)))
            return np.broadcast_to(spread, (len(x), *shape))
        case p.Slice(start, stop, step), x:
            return x[:, *map(slice, start, stop, step)]
        case p.Pad(low, high, interior, value), x:
            y = np.full((len(x), *shape), value, x.dtype)
            cells = zip(low, high, interior, shape, strict=True)
            y[:, *(slice(before, n - after, gap + 1) for before, after, gap, n in cells)] = x
            return y
        case p.Reverse(axes), x:
            return np.flip(x, shifted(axes))
        case p.Concat(axis), *parts:
            count = max(map(len, parts))
            return np.concatenate([_repeated(part, count) for part in parts], axis + 1)
        case p.Take(), table, indices:
            return table[_example_numbers(len(table), indices), indices]
        case p.TakeAdjoint(_, over_batch), rows, indices:
            count = max(len(rows), len(indices))
            table = np.zeros((1 if over_batch else count, *shape), rows.dtype)
            indices = _repeated(indices, count)
            np.add.at(table, (_example_numbers(len(table), indices), indices), rows)
            return table

        case p.Reduce("sum", axes), x:
            return x.sum(shifted(axes))
        case p.Reduce("max", axes), x:
            cells = _regrouped(x, other_axes(x.ndim - 1, axes), tuple(sorted(axes)))
            first = np.real(cells).argmax(axis=-1, keepdims=True)
            return np.take_along_axis(cells, first, axis=-1).reshape(len(x), *shape)
        case p.ArgMax(axis), x:
            return np.real(x).argmax(axis + 1)
        case p.BatchSum(), x:
            return x.sum(axis=0, keepdims=True)
        case p.Replicate(), x:
            return _repeated(x, batch)

        case p.Dot() as dot, a, b:
            return _dot(dot, a, b, shape)
        case p.Conv() as conv, x, kernel:
            return windows.conv(conv, x, kernel)
        case p.ConvInputAdjoint(conv, space), y, kernel:
            return windows.conv_input_adjoint(conv, space, y, kernel)
        case p.ConvKernelAdjoint(conv), x, y:
            return windows.conv_kernel_adjoint(conv, x, y)

        case p.Pool("sum", window), x:
            return reduce(np.add, windows.taps(x, window, 0))
        case p.Pool("max", window), x:
            return reduce(_maximum, windows.taps(x, window, -np.inf))
        case p.PoolArgMax(window), x:
            return windows.pool_argmax(window, x)
        case p.PoolAdjoint(window, space), y, *choice:
            return windows.pool_adjoint(window, space, y, *choice)
        case _:
            raise NotImplementedError(f"{node.op} has no meaning")


def _dot(dot: p.Dot, a: Array, b: Array, shape: Shape) -> Array:
    """A stack of matrix products: [paired, free, contracted] · [paired, contracted, free]."""
    a = _regrouped(a, dot.paired[0], dot.free(0, a.ndim - 1), dot.contracted[0])
    b = _regrouped(b, dot.paired[1], dot.contracted[1], dot.free(1, b.ndim - 1))
    if dot.over_batch:  # the examples are one more contracted axis
        a = a.transpose(1, 2, 0, 3).reshape(1, *a.shape[1:3], -1)
        b = b.transpose(1, 0, 2, 3).reshape(1, b.shape[1], -1, b.shape[3])
    return (a @ b).reshape(-1, *shape)


def _regrouped(x: Array, *groups: Axes) -> Array:
    """Make one axis of each group of axes."""
    order = (axis for group in groups for axis in shifted(group))
    sizes = (prod(x.shape[axis] for axis in shifted(group)) for group in groups)
    return x.transpose(0, *order).reshape(len(x), *sizes)


def _repeated(x: Array, count: int) -> Array:
    return np.broadcast_to(x, (count, *x.shape[1:]))


def _example_numbers(count: int, indices: Array) -> Array:
    return np.arange(count).reshape(count, *[1] * (indices.ndim - 1))


def _maximum(a: Array, b: Array) -> Array:
    if np.iscomplexobj(a) or np.iscomplexobj(b):
        return np.where(np.real(a) >= np.real(b), a, b)
    return b.clip(a.flat[0], np.inf) if _is_one_number(a) else np.maximum(a, b)


def _minimum(a: Array, b: Array) -> Array:
    if np.iscomplexobj(a) or np.iscomplexobj(b):
        return np.where(np.real(a) <= np.real(b), a, b)
    return b.clip(-np.inf, a.flat[0]) if _is_one_number(a) else np.minimum(a, b)


def _is_one_number(x: Array) -> bool:
    """Against a single number, `clip` is four times as fast as `maximum`."""
    return len(x) == 1 and not any(x.strides[1:])


def _sigmoid(x: Array) -> Array:
    """1 / (1 + e⁻ˣ), written eˣ / (1 + eˣ) below zero so that nothing overflows."""
    positive = np.real(x) >= 0
    small = np.exp(np.where(positive, -x, x))
    return np.where(positive, 1, small) / (1 + small)


def _erf(x: Array) -> Array:
    from scipy.special import erf  # slow to import, and most nets don't need it

    return erf(x)


_UNARY: dict[p.UnaryFunction, Callable[[Array], Array]] = {
    "negate": np.negative,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "tanh": np.tanh,
    "sigmoid": _sigmoid,
    "erf": _erf,
    "sin": np.sin,
    "cos": np.cos,
}
_BINARY: dict[p.BinaryFunction, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "power": np.power,
    "maximum": _maximum,
    "minimum": _minimum,
}
_RELATIONS: dict[p.Relation, Callable[[Array, Array], Array]] = {
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "ge": np.greater_equal,
    "gt": np.greater,
}
_LOGIC = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}
