"""The functions that the language starts from. The prelude builds every layer out of these.

A function's Python signature is its signature in the language: each annotation checks its
argument (see signatures.py), and the docstring is the help that follows a mistake.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

from ..graph import build as b
from ..graph import primitives as p
from ..graph.node import Node
from ..graph.types import REAL, Index, Shape, other_axes
from ..graph.weights import Normal, Uniform
from ..graph.window import Window
from . import einsum as products
from . import indexing
from .diagnostics import Mistake
from .operators import aligned, binary, compute, reals
from .signatures import Builtin, Ints, Items, Pairs
from .values import (
    Along,
    Value,
    as_axes,
    as_axis,
    as_ints,
    as_list,
    as_shape,
    as_tensor,
    check_length,
    describe,
    is_number,
    show,
)

BUILTINS: dict[str, Builtin] = {}

# The evaluator gives `training`, `batch_size` and `random` their meaning, which depends on where.
CONSTANTS = ("training", "batch_size", "inf", "pi")

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _builtin(function: _Function) -> _Function:
    name = function.__name__.lstrip("_")
    BUILTINS[name] = Builtin(name, function)
    return function


# Elementwise, and on plain numbers too


def _elementwise(name: p.UnaryFunction, on_number: Callable[[float], float]) -> None:
    def function(x: Value) -> Value:
        if is_number(x):
            return compute(on_number, [x], f"{name}({{}})")
        return b.unary(name, *reals(name, [x]))

    BUILTINS[name] = Builtin(name, function)


for _name in ("exp", "expm1", "log", "log1p", "sqrt", "tanh", "erf", "sin", "cos"):
    _elementwise(_name, getattr(math, _name))
_elementwise("rsqrt", lambda x: 1 / math.sqrt(x))
_elementwise("sigmoid", lambda x: math.exp(min(x, 0)) / (1 + math.exp(-abs(x))))


@_builtin
def _maximum(a: Value, b: Value) -> Value:
    """`maximum(a, b)` is the greater, cell by cell; on a tie the gradient goes to `a`"""
    if is_number(a) and is_number(b):
        return max(a, b)
    return p.Binary("maximum")(*reals("maximum", [a, b]))


@_builtin
def _minimum(a: Value, b: Value) -> Value:
    """`minimum(a, b)` is the lesser, cell by cell; on a tie the gradient goes to `a`"""
    if is_number(a) and is_number(b):
        return min(a, b)
    return p.Binary("minimum")(*reals("minimum", [a, b]))


@_builtin
def _where(condition: Value, yes: Value, no: Value) -> Value:
    """`where(condition, yes, no)` chooses cell by cell"""
    choices = [x.tensor if isinstance(x, Along) else x for x in (yes, no)]
    kinds = [x.type.kind for x in choices if isinstance(x, Node)]
    test, *both = aligned([condition, yes, no])
    if kinds and isinstance(kinds[0], Index):  # a number takes the bound of the index beside it
        both = [
            b.constant(given, x.shape, kinds[0]) if type(given) is int else x
            for given, x in zip(choices, both, strict=True)
        ]
    return p.Select()(test, *both)


@_builtin
def _along(x: Node, axis: int) -> Value:
    """`along(x, axis)` lines x up with the other operand: from `axis`, or up to a negative one"""
    return Along(x, axis)


@_builtin
def _real(x: Value) -> Value:
    """`real(x)` converts an int, or a tensor of bools or indices"""
    if isinstance(x, int | float):
        return float(x)
    tensor = as_tensor(x, "`x` of `real`")
    return tensor if tensor.type.kind == REAL else p.Convert()(tensor)


@_builtin
def _stop_gradient(x: Node) -> Value:
    """`stop_gradient(x)` is x, and passes no gradient back"""
    return p.StopGradient()(x)


# Numbers and lists


@_builtin
def _floor(x: float) -> Value:
    """`floor(x)` is the greatest int that is at most the number x"""
    return compute(math.floor, [x], "floor({})")


@_builtin
def _ceil(x: float) -> Value:
    """`ceil(x)` is the least int that is at least the number x"""
    return compute(math.ceil, [x], "ceil({})")


@_builtin
def _len(items: Items) -> Value:
    """`len(items)` counts a list; a tensor's sizes are in `x.shape`"""
    return len(items)


@_builtin
def _zip(*lists: Items) -> Value:
    """`zip(a, b, ...)` pairs up the elements of lists of one length"""
    if len({len(items) for items in lists}) > 1:
        raise Mistake(f"the lists' lengths differ: {show(tuple(map(len, lists)))}")
    check_length(sum(map(len, lists)))
    return tuple(zip(*lists, strict=True))


@_builtin
def _product(items: Ints) -> Value:
    """`product(items)` multiplies a list of ints, such as a shape"""
    result: Value = 1
    for item in items:
        result = binary("*", result, item)
    return result


# Making and rearranging tensors


@_builtin
def _tensor(values: Node) -> Value:
    """`tensor(values)` is a constant, from a number, a bool or nested lists of them"""
    return values


@_builtin
def _arange(n: int) -> Value:
    """`arange(n)` is the tensor 0, 1, ..., n - 1, of type index<n>[n]"""
    return p.Iota(n)()


@_builtin
def _random(shape: Shape) -> Value:
    """`random(shape)` is uniform in [0, 1), drawn anew for each example and each step"""
    return shape  # the evaluator declares the draw, which needs a path


@_builtin
def _broadcast(x: Value, shape: Shape) -> Value:
    """`broadcast(x, shape)` extends a scalar, an `along(...)` or axes of size 1 to a shape"""
    _, result = aligned([b.constant(0, shape), x])
    if result.shape != shape:
        raise Mistake(f"{describe(x)} doesn't extend to {list(shape)}")
    return result


@_builtin
def _reshape(x: Node, shape: Ints) -> Value:
    """`reshape(x, shape)` keeps the cells in row-major order; one size may be -1, for the rest"""
    if shape.count(-1) == 1:
        known = math.prod(as_shape(tuple(n for n in shape if n != -1), "the shape"))
        if x.type.size % known:
            raise Mistake(f"the {x.type.size} elements of {show(x)} don't fill {list(shape)}")
        shape = tuple(x.type.size // known if n == -1 else n for n in shape)
    return b.reshape(x, as_shape(shape, "the shape"))


@_builtin
def _transpose(x: Node, axes: Value = None) -> Value:
    """`transpose(x, axes)` puts the axes in that order, or by default reverses them"""
    order = range(x.rank)[::-1] if axes is None else as_ints(axes, "the axes")
    return b.transpose(x, tuple(as_axis(axis, x) for axis in order))


@_builtin
def _concat(parts: Items, axis: int = 0) -> Value:
    """`concat([a, b, ...], axis = 0)` joins tensors that differ only along that axis"""
    tensors = [as_tensor(part, "each part") for part in parts]
    if not tensors:
        raise Mistake("there is nothing to concatenate")
    axis = as_axis(axis, tensors[0])
    return p.Concat(axis)(*tensors) if len(tensors) > 1 else tensors[0]


@_builtin
def _pad(x: Node, widths: Pairs, value: float = 0.0) -> Value:
    """`pad(x, widths, value = 0)` adds a (low, high) number of cells to each of the last axes"""
    if len(widths) > x.rank:
        raise Mistake(f"{describe(x)} doesn't have {len(widths)} axes to pad")
    widths = ((0, 0),) * (x.rank - len(widths)) + widths
    low, high = (tuple(pair[side] for pair in widths) for side in (0, 1))
    return p.Pad(low, high, (0,) * x.rank, value)(x) if any(low + high) else x


@_builtin
def _take(x: Node, indices: Value, axis: int = 0) -> Value:
    """`take(x, indices, axis = 0)` looks up an index tensor, or a list of ints, along an axis"""
    return indexing.take(x, indices, as_axis(axis, x))


# Reducing


def _reduce(reduction: p.Reduction, x: Node, axes: Value, keep: bool) -> Node:
    chosen = as_axes(axes, x)
    if not chosen:
        return x
    reduced = p.Reduce(reduction, chosen)(x)
    kept = other_axes(x.rank, chosen)
    ones = tuple(size if axis in kept else 1 for axis, size in enumerate(x.shape))
    return b.reshape(reduced, ones) if keep else reduced


@_builtin
def _sum(x: Value, axes: Value = None, keep: bool = False) -> Value:
    """`sum(x, axes = none, keep = false)` adds along axes, or all; or it adds up a list"""
    if not isinstance(x, tuple) or axes is not None:
        return _reduce("sum", as_tensor(x, "`x` of `sum`"), axes, keep)
    terms = list(x) or [0]
    if any(isinstance(term, tuple) for term in terms):
        raise Mistake(f"can't add up {describe(x)}, which holds lists")
    if len(terms) > 1000 and not all(map(is_number, terms)):
        raise Mistake(
            f"{len(terms):,} tensors are too many to add one by one", "`stack` them first"
        )
    total = terms[0]
    for term in terms[1:]:
        total = binary("+", total, term)
    return total


@_builtin
def _max(x: Node, axes: Value = None, keep: bool = False) -> Value:
    """`max(x, axes = none, keep = false)` reduces along a list of axes; see also `maximum(a, b)`"""
    if axes is not None:  # a bare number is refused, so that `max(x, 0)` can't pass for a ReLU
        as_list(axes, "`axes` of `max`")
    return _reduce("max", x, axes, keep)


@_builtin
def _argmax(x: Node, axis: int = -1) -> Value:
    """`argmax(x, axis = -1)` is the index of the first maximum along an axis"""
    return p.ArgMax(as_axis(axis, x))(x)


@_builtin
def _batch_sum(x: Node) -> Value:
    """`batch_sum(x)` adds over the examples, and gives a value that they share"""
    return p.BatchSum()(x if x.type.per_example else p.Replicate()(x))


# Products and windows


@_builtin
def _einsum(formula: Value, *operands: Node) -> Value:
    """`einsum("...i,io->...o", x, w)` sums products over the letters that the result lacks"""
    if not isinstance(formula, str):
        raise Mistake(f"an einsum starts with its formula, not {describe(formula)}")
    return products.einsum(formula, operands)


def _conv(kernel: Node, stride: Ints, dilation: Ints, padding: Pairs, groups: int) -> p.Conv:
    if groups < 1:
        raise Mistake(f"`groups` must be positive, not {groups}")
    return p.Conv(Window(kernel.shape[2:], stride, dilation, padding), groups)


@_builtin
def _convolve(
    x: Node, kernel: Node, stride: Ints, dilation: Ints, padding: Pairs, groups: int = 1
) -> Value:
    """`convolve(x, kernel, stride, dilation, padding, groups = 1)` cross-correlates"""
    return _conv(kernel, stride, dilation, padding, groups)(x, kernel)


@_builtin
def _convolve_transposed(
    y: Node,
    kernel: Node,
    space: Shape,
    stride: Ints,
    dilation: Ints,
    padding: Pairs,
    groups: int = 1,
) -> Value:
    """`convolve_transposed(y, kernel, space, ...)` is the adjoint of `convolve` over `space`"""
    return p.ConvInputAdjoint(_conv(kernel, stride, dilation, padding, groups), space)(y, kernel)


@_builtin
def _window_max(x: Node, size: Ints, stride: Ints, dilation: Ints, padding: Pairs) -> Value:
    """`window_max(x, size, stride, dilation, padding)` slides over the last axes, padded by -inf"""
    return p.Pool("max", Window(size, stride, dilation, padding))(x)


@_builtin
def _window_sum(x: Node, size: Ints, stride: Ints, dilation: Ints, padding: Pairs) -> Value:
    """`window_sum(x, size, stride, dilation, padding)` slides over the last axes, padded by 0"""
    return p.Pool("sum", Window(size, stride, dilation, padding))(x)


# Initialisers


@_builtin
def _normal(std: float, mean: float = 0.0) -> Value:
    """`normal(std, mean = 0)` starts a weight from a normal distribution"""
    if not (0 <= std < math.inf and math.isfinite(mean)):
        raise Mistake(f"no normal distribution has deviation {std} and mean {mean}")
    return Normal(std, mean)


@_builtin
def _uniform(low: float, high: float) -> Value:
    """`uniform(low, high)` starts a weight from a uniform distribution"""
    if not 0 <= high - low < math.inf:
        raise Mistake(f"no uniform distribution runs from {low} to {high}")
    return Uniform(low, high)
