"""Operators: on numbers and lists while compiling, and elementwise on tensors."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..graph import build as b
from ..graph import primitives as p
from ..graph.node import Node
from ..graph.types import BOOL, REAL, Index, Kind, Shape
from . import limits
from .diagnostics import Mistake, listing
from .einsum import matmul
from .values import (
    Along,
    Value,
    as_bool,
    as_int,
    as_tensor,
    check_length,
    describe,
    is_int,
    is_number,
    show,
)


def _divide(a: float, b: float) -> float:
    """Ints that divide evenly give an int, so `c / groups` is a size exactly when it should be."""
    return a // b if isinstance(a, int) and isinstance(b, int) and a % b == 0 else a / b


def _power(a: float, b: float) -> float:
    real = math.pow(a, b)  # overflows at once, where a power of ints would run for ever
    return a**b if isinstance(a, int) and isinstance(b, int) and b >= 0 else real


_ARITHMETIC: dict[str, Callable[[Any, Any], float]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": _divide,
    "//": lambda a, b: a // b, "%": operator.mod, "**": _power,
}  # fmt: skip
_FUNCTIONS: dict[str, p.BinaryFunction] = {
    "+": "add", "-": "subtract", "*": "multiply", "/": "divide", "**": "power",
}  # fmt: skip
_RELATIONS: dict[str, p.Relation] = {
    "<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">=": "ge", ">": "gt",
}  # fmt: skip


def is_tensor(value: Value) -> bool:
    return isinstance(value, (Node, Along))


def unary(symbol: str, x: Value) -> Value:
    match symbol, x:
        case _, Along():
            return Along(as_tensor(unary(symbol, x.tensor), "the operand"), x.axis)
        case "not", Node():
            return p.Logic("xor")(*aligned([x, True]))
        case "not", _:
            return not as_bool(x, "the operand of `not`")
        case _, Node():
            return b.unary("negate", *reals("-", [x]))
        case _ if is_number(x):
            return -x
        case _:
            raise Mistake(f"can't negate {describe(x)}")


def binary(symbol: str, x: Value, y: Value) -> Value:
    if symbol == "..":
        start, stop = as_int(x, "a range's start"), as_int(y, "a range's end")
        check_length(stop - start)
        return tuple(range(start, stop))
    if is_tensor(x) or is_tensor(y):
        return _on_tensors(symbol, x, y)
    if symbol in ("==", "!="):
        return _equal(x, y) == (symbol == "==")
    if symbol in ("and", "or"):
        both = [as_bool(side, f"each side of `{symbol}`") for side in (x, y)]
        return all(both) if symbol == "and" else any(both)
    if is_number(x) and is_number(y) and symbol != "@":
        if symbol in _RELATIONS:
            return getattr(operator, _RELATIONS[symbol])(x, y)
        return compute(_ARITHMETIC[symbol], (x, y), f"{{}} {symbol} {{}}")
    if isinstance(x, tuple):
        if symbol == "+" and isinstance(y, tuple):
            return x + y
        if symbol == "*" and is_int(y):
            check_length(len(x) * y)
            return x * y
    raise Mistake(f"`{symbol}` can't combine {describe(x)} and {describe(y)}")


def compute(function: Callable[..., float], numbers: Sequence[float], formula: str) -> float:
    """Arithmetic while compiling, which refuses to overflow or to give something undefined."""
    try:
        result = function(*numbers)
    except OverflowError:
        raise Mistake(f"{formula.format(*numbers)} is too large") from None
    except (ZeroDivisionError, ValueError):
        result = math.nan
    if isinstance(result, int):
        if abs(result) > limits.INTEGER:
            raise Mistake(f"{formula.format(*numbers)} is too large for an int")
    elif math.isnan(result):
        raise Mistake(f"{formula.format(*numbers)} is undefined")
    elif math.isinf(result) and all(map(math.isfinite, numbers)):
        raise Mistake(f"{formula.format(*numbers)} is too large")
    return result


def _equal(x: Value, y: Value) -> bool:
    if isinstance(x, tuple) and isinstance(y, tuple):
        return len(x) == len(y) and all(map(_equal, x, y))
    if is_tensor(x) or is_tensor(y):
        raise Mistake("lists of tensors can't be compared while compiling")
    return x == y and isinstance(x, bool) == isinstance(y, bool)


def _on_tensors(symbol: str, x: Value, y: Value) -> Value:
    if symbol in ("==", "!=") and (x is None or y is None):
        return symbol == "!="
    if symbol in _FUNCTIONS:
        return p.Binary(_FUNCTIONS[symbol])(*reals(symbol, [x, y]))
    if symbol in _RELATIONS:
        sides = aligned([x, y])
        if any(side.type.kind == REAL for side in sides):
            sides = [p.Convert()(n) if isinstance(n.type.kind, Index) else n for n in sides]
        return p.Compare(_RELATIONS[symbol])(*sides)
    if symbol == "and" or symbol == "or":
        return p.Logic(symbol)(*aligned([x, y]))
    if symbol == "@" and isinstance(x, Node) and isinstance(y, Node):
        return matmul(x, y)
    raise Mistake(f"`{symbol}` can't combine {describe(x)} and {describe(y)}")


# Lining up the operands of an elementwise operation


def reals(name: str, operands: Sequence[Value]) -> list[Node]:
    nodes = aligned(operands)
    for operand, node in zip(operands, nodes, strict=True):
        if node.type.kind != REAL and not is_number(operand):
            raise Mistake(
                f"`{name}` takes reals, not {describe(operand)}", "convert with `real(x)`"
            )
    return nodes


def aligned(operands: Sequence[Value]) -> list[Node]:
    """The operands at one shape. Scalars extend, size-1 axes stretch, and `along` places axes."""
    nodes = [x for x in operands if isinstance(x, Node)]
    if len(nodes) == len(operands) and len({x.shape for x in nodes}) == 1:
        return nodes
    rank = max((x.rank for x in nodes), default=0)
    placed = {i: _placed(x, rank, operands) for i, x in enumerate(operands) if is_tensor(x)}
    shape = [1] * rank
    for tensor, first in placed.values():
        for axis, size in enumerate(tensor.shape, first):
            if shape[axis] not in (1, size) and size != 1:
                raise Mistake(
                    f"{_shapes(operands)} differ along axis {axis}: {shape[axis]} against {size}",
                    "sizes must be equal, or one of them 1",
                )
            shape[axis] = max(shape[axis], size)
    indices = any(isinstance(tensor.type.kind, Index) for tensor, _ in placed.values())
    return [
        _extended(*placed[i], tuple(shape)) if i in placed else _filled(x, tuple(shape), indices)
        for i, x in enumerate(operands)
    ]


def _placed(x: Value, rank: int, operands: Sequence[Value]) -> tuple[Node, int]:
    """A tensor, and the axis of the result at which its own axes begin."""
    if isinstance(x, Along):
        first = x.axis if x.axis >= 0 else rank + x.axis + 1 - x.tensor.rank
        if not 0 <= first <= rank - x.tensor.rank:
            others = [other for other in operands if isinstance(other, Node)]
            raise Mistake(
                f"{show(x)} doesn't fit in {_shapes(others) if others else 'a number'}",
                "`along` lines a tensor up with another operand that has all the axes",
            )
        return x.tensor, first
    assert isinstance(x, Node)
    if x.rank not in (0, rank):
        whole = next(other for other in operands if isinstance(other, Node) and other.rank == rank)
        fits = [i for i in range(rank) if whole.shape[i : i + x.rank] == x.shape] or [0]
        choices = listing((f"`along(..., {axis})`" for axis in fits), "or")
        raise Mistake(
            f"{_shapes(operands)} have different numbers of axes",
            f"only scalars extend silently: say where {show(x)} goes, with {choices}",
        )
    return x, 0


def _extended(x: Node, first: int, shape: Shape) -> Node:
    return x if x.shape == shape else b.broadcast(x, shape, tuple(range(first, first + x.rank)))


def _filled(number: Value, shape: Shape, among_indices: bool) -> Node:
    if not isinstance(number, int | float):
        help = "make a tensor of it with `tensor(...)`" if isinstance(number, tuple) else ""
        raise Mistake(f"expected a tensor or a number, not {describe(number)}", help)
    kind: Kind = REAL
    if isinstance(number, bool):
        kind = BOOL
    elif among_indices and isinstance(number, int) and 0 <= number < limits.ELEMENTS:
        kind = Index(number + 1)
    return b.constant(number, shape, kind)


def _shapes(operands: Sequence[Value]) -> str:
    return listing(show(x) for x in operands if is_tensor(x))
