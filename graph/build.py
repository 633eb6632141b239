"""Shorthand for building nodes: numbers as operands, and no node where nothing would change."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from operator import add

from . import primitives as p
from .node import Node, Operand
from .types import REAL, Axes, Kind, Shape, other_axes, sizes


def constant(value: float, shape: Shape = (), kind: Kind = REAL) -> Node:
    return p.Constant((float(value),), shape, kind)()


def filled_with(x: Node) -> float | None:
    """The one value that fills `x`, if it is such a constant."""
    match x.op:
        case p.Constant(values=(value,)):
            return value
        case _:
            return None


def zeros_like(x: Node) -> Node:
    zeros = constant(0, x.shape)
    return p.Replicate()(zeros) if x.type.per_example else zeros


# Elementwise. Numbers and scalars extend to the shape of the other operands.


def unary(function: p.UnaryFunction, x: Node) -> Node:
    return p.Unary(function)(x)


def binary(function: p.BinaryFunction, a: Operand, b: Operand) -> Node:
    return p.Binary(function)(*_extended(a, b))


def compare(relation: p.Relation, a: Operand, b: Operand) -> Node:
    return p.Compare(relation)(*_extended(a, b))


def select(condition: Node, yes: Operand, no: Operand) -> Node:
    return p.Select()(*_extended(condition, yes, no))


def total(terms: Iterable[Node]) -> Node:
    return reduce(add, terms)


def _extended(*operands: Operand) -> list[Node]:
    shape = next((x.shape for x in operands if isinstance(x, Node) and x.shape), ())

    def extend(x: Operand) -> Node:
        if not isinstance(x, Node):
            return constant(x, shape)
        return x if x.shape else broadcast(x, shape, ())

    return [extend(x) for x in operands]


# Rearranging


def reshape(x: Node, shape: Shape) -> Node:
    return x if shape == x.shape else p.Reshape(shape)(x)


def transpose(x: Node, permutation: Axes) -> Node:
    return x if permutation == tuple(range(x.rank)) else p.Transpose(permutation)(x)


def broadcast(x: Node, shape: Shape, axes: Axes) -> Node:
    """Place the axes of `x` at `axes` of `shape`. One of size 1 stretches."""
    stretched = tuple(i for i, axis in enumerate(axes) if x.shape[i] == 1 != shape[axis])
    if stretched:
        kept = other_axes(x.rank, stretched)
        x, axes = reshape(x, sizes(x.shape, kept)), sizes(axes, kept)
    node = p.Broadcast(shape, axes)(x)
    if (value := filled_with(x)) is not None:
        return constant(value, shape, x.type.kind)
    return x if shape == x.shape else node


def slice_axis(x: Node, axis: int, start: int, stop: int, step: int = 1) -> Node:
    def along(default: Shape, value: int) -> Shape:
        return (*default[:axis], value, *default[axis + 1 :])

    zeros, ones = (0,) * x.rank, (1,) * x.rank
    return p.Slice(along(zeros, start), along(x.shape, stop), along(ones, step))(x)


# Sums


def sum_axes(x: Node, axes: Axes) -> Node:
    if not axes:
        return x
    if isinstance(x.op, p.BatchSum):  # within each example first, which leaves less to exchange
        return batch_sum(sum_axes(x.operands[0], axes))
    return p.Reduce("sum", axes)(x)


def sum_all(x: Node) -> Node:
    return sum_axes(x, tuple(range(x.rank)))


def batch_sum(x: Node) -> Node:
    """Sum over the examples. A product or a scatter takes that sum in with its own."""
    match x.op:
        case p.Dot() if all(operand.type.per_example for operand in x.operands):
            return replace(x.op, over_batch=True)(*x.operands)
        case p.TakeAdjoint() if x.operands[0].type.per_example:
            return replace(x.op, over_batch=True)(*x.operands)
        case p.Transpose():
            return x.op(batch_sum(x.operands[0]))
        case _:
            return p.BatchSum()(x)


def batch_mean(x: Node) -> Node:
    return batch_sum(x) / p.BatchSize()()
