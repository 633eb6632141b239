"""Terms: the expressions of the source to be written, each on one example's tensors.

The builders here know the language's types and its simplest identities, and nothing of ONNX.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from typing import Literal, TypeAlias

import numpy as np

from ...dsl.limits import ELEMENTS, RANK
from ...graph.errors import NetcError
from ...graph.types import Axes, Shape
from ...semantics.arrays import Array

WHOLE = 2**24  # float32 holds every integer up to here, so reals can stand in for them

Kind: TypeAlias = Literal["real", "bool", "index"]
Bounds: TypeAlias = tuple[int, int]
Setting: TypeAlias = "bool | int | float | str | tuple[Setting, ...]"
"""An argument known while compiling. A string is source text, and never comes from the model."""

RELATIONS = ("<", "<=", "==", "!=", ">=", ">")


class Refusal(NetcError):
    """Why one node has no exact translation."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Refusal(reason)


@dataclass(frozen=True, eq=False)
class Term:
    op: str
    """A block, a function or an operator; or input, number, param, state, negate or subscript."""
    operands: tuple[Term, ...]
    shape: Shape
    kind: Kind = "real"
    bounds: Bounds | None = None
    """The least and the greatest value, if every cell is known to be a whole number."""
    settings: Mapping[str, Setting] = field(default_factory=dict[str, "Setting"])
    weights: Mapping[str, Array] = field(default_factory=dict[str, Array])
    """A layer's own weights by name, or under "" the value of a param or of state."""
    name: str = ""
    """What the model calls this input, or one of these weights."""

    def __post_init__(self) -> None:
        require(0 not in self.shape, "a tensor can't be empty")
        require(prod(self.shape) <= ELEMENTS, f"a tensor can't have over {ELEMENTS:,} cells")
        require(self.rank <= RANK, f"a tensor can't have over {RANK} axes")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def number(self) -> float | None:
        value = self.settings.get("value")
        return value if self.op == "number" and isinstance(value, int | float) else None

    def ints(self, setting: str) -> tuple[int, ...]:
        values = self.settings[setting]
        assert isinstance(values, tuple)
        return tuple(n for n in values if isinstance(n, int))


def call(op: str, x: Term, shape: Shape | None = None, /, **settings: Setting) -> Term:
    """A function of reals, whose result by default has its operand's shape."""
    return Term(op, (real(x),), x.shape if shape is None else shape, settings=settings)


def layer(term: Term, name: str, **weights: Array) -> Term:
    return replace(term, name=term.name or name, weights={**term.weights, **weights})


def number(value: float) -> Term:
    whole = abs(value) <= WHOLE and value == int(value)
    kind = "bool" if isinstance(value, bool) else "real"
    return Term(
        "number", (), (), kind, (int(value), int(value)) if whole else None, {"value": value}
    )


def real(x: Term) -> Term:
    if x.kind == "real":
        return x
    if x.number is not None:
        return number(float(x.number))
    if x.op == "along":
        return replace(x, operands=(real(x.operands[0]),), kind="real")
    return Term("real", (x,), x.shape, "real", x.bounds)


def truth(x: Term) -> Term:
    if x.op == "real":
        x = x.operands[0]
    return x if x.kind == "bool" else elementwise("!=", x, number(0))


def elementwise(op: str, *operands: Term) -> Term:
    """Operands have one rank, but for scalars. Bools and indices become reals where they must."""
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    kinds = {x.kind for x in operands}
    if op in ("and", "or", "not") or (op in RELATIONS and "bool" not in kinds):
        return Term(op, operands, shape, "bool", (0, 1))
    if op in RELATIONS:
        return Term(op, tuple(map(real, operands)), shape, "bool", (0, 1))
    if op == "where":
        test, yes, no = operands
        if yes.kind == no.kind == "bool":
            return Term(op, operands, shape, "bool", (0, 1))
        return Term(op, (test, real(yes), real(no)), shape, "real", hull(yes, no))
    return Term(op, tuple(map(real, operands)), shape, "real", _bounds(op, operands))


def _bounds(op: str, operands: Sequence[Term]) -> Bounds | None:
    """Each of these is monotone in each operand, so its extremes lie at the corners."""
    functions: dict[str, Callable[[Sequence[int]], int]] = {
        "+": sum, "*": prod, "maximum": max, "minimum": min,
        "-": lambda xs: xs[0] - xs[1], "negate": lambda xs: -xs[0],
    }  # fmt: skip
    ranges = [x.bounds for x in operands if x.bounds]
    if op not in functions or len(ranges) < len(operands):
        return None
    return within([functions[op](corner) for corner in product(*ranges)])


def within(values: Sequence[int]) -> Bounds | None:
    return (min(values), max(values)) if max(map(abs, values)) <= WHOLE else None


def hull(*terms: Term) -> Bounds | None:
    ranges = [x.bounds for x in terms if x.bounds]
    return within([n for pair in ranges for n in pair]) if len(ranges) == len(terms) else None


def reduction(op: str, x: Term, axes: Axes, keep: bool) -> Term:
    """`sum`, `mean`, `max` or `min`."""
    if not axes:
        return real(x)
    kept = [(1,) * keep if axis in axes else (n,) for axis, n in enumerate(x.shape)]
    written = (-1,) if axes == (x.rank - 1,) else tuple(sorted(axes))
    term = call(op, x, tuple(n for part in kept for n in part), axes=written, keep=keep)
    if not x.bounds or op == "mean":
        return term
    count = prod(x.shape[axis] for axis in axes) if op == "sum" else 1
    return replace(term, bounds=within([count * n for n in x.bounds]))


# Rearranging, which keeps a tensor's kind and its bounds


def moved(op: str, x: Term, shape: Shape, /, **settings: Setting) -> Term:
    return Term(op, (x,), shape, x.kind, x.bounds, settings)


def reshape(x: Term, shape: Shape) -> Term:
    if x.op in ("reshape", "flatten"):
        x = x.operands[0]
    return x if x.shape == shape else moved("reshape", x, shape, shape=shape)


def transpose(x: Term, axes: Axes) -> Term:
    if x.op == "transpose":
        x, axes = x.operands[0], tuple(x.ints("axes")[axis] for axis in axes)
    shape = tuple(x.shape[axis] for axis in axes)
    long = [axis for axis in axes if x.shape[axis] > 1]
    return reshape(x, shape) if long == sorted(long) else moved("transpose", x, shape, axes=axes)


def broadcast(x: Term, shape: Shape) -> Term:
    return x if x.shape == shape else moved("broadcast", x, shape, shape=shape)


def along(x: Term, first: int, rank: int) -> Term:
    """Put the axes of `x` among `rank` of them, from `first` on."""
    after = rank - first - x.rank
    shape = (1,) * first + x.shape + (1,) * after
    return x if x.rank in (0, rank) else moved("along", x, shape, axis=first if after else -1)


def concat(parts: Sequence[Term], axis: int) -> Term:
    first, *others = parts
    if not others:
        return first
    if any((x.kind, x.bounds) != (first.kind, first.bounds) for x in others):
        parts = [real(x) for x in parts]
    shape = resized(first.shape, axis, sum(x.shape[axis] for x in parts))
    return Term("concat", tuple(parts), shape, parts[0].kind, hull(*parts), {"axis": axis})


def subscript(x: Term, cells: Mapping[int, range | int]) -> Term:
    """Slice some axes. An int drops its axis."""
    chosen = [cells.get(axis, range(n)) for axis, n in enumerate(x.shape)]
    entries = [_entry(each, n) for each, n in zip(chosen, x.shape, strict=True)]
    if set(entries) <= {":"}:
        return x
    while entries[-1] == ":":
        entries.pop()
    if len(entries) == x.rank > 2 and set(entries[:-1]) == {":"}:
        entries = ["...", entries[-1]]
    shape = tuple(len(each) for each in chosen if isinstance(each, range))
    return moved("subscript", x, shape, entries=tuple(entries))


def _entry(cells: range | int, size: int) -> str:
    if isinstance(cells, int):
        return str(cells)
    require(cells, "a tensor can't be empty")
    step = cells.step if cells[1:] else 1
    stop = cells[-1] + (1 if step > 0 else -1)
    start = "" if cells[0] == (0 if step > 0 else size - 1) else cells[0]
    end = stop if 0 <= cells[-1] + step < size else ""
    return f"{start}:{end}" + (f":{step}" if step != 1 else "")


def pick(x: Term, indices: Sequence[int], axis: int) -> Term:
    """The cells at these positions, which count from 0, along an axis."""
    step = (indices[1] - indices[0] if indices[1:] else 0) or 1
    cells = range(indices[0], indices[-1] + step, step)
    if list(cells) == list(indices):
        return subscript(x, {axis: cells})
    require(len(indices) <= 10_000, f"its {len(indices):,} indices are too many to write out")
    return moved("take", x, resized(x.shape, axis, len(indices)), indices=(*indices,), axis=axis)


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """The shape with these sizes, or none, in the place of an axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
