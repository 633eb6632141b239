"""What an expression can stand for while a net is elaborated, and how to say so in a message."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeGuard, Union

from ..graph import primitives as p
from ..graph.node import Node
from ..graph.origin import Span
from ..graph.types import BOOL, REAL, Axes, Shape
from ..graph.weights import Normal, Uniform
from . import limits
from . import syntax as s
from .diagnostics import Diagnostic, Mistake

if TYPE_CHECKING:
    from .modules import Module
    from .signatures import Builtin


@dataclass(frozen=True, eq=False)
class Closure:
    """A block, with the names that were in scope where it was written."""

    block: s.Block
    module: Module
    captured: dict[str, Value]

    @property
    def name(self) -> str:
        return self.block.name.text if self.block.name else "block"


class Given(NamedTuple):
    """An argument of a call."""

    value: Value
    span: Span
    name: s.Name | None = None


@dataclass(frozen=True, eq=False)
class Instance:
    """What `layer` declares: a block that always runs at one path, and so with the same weights."""

    closure: Closure
    arguments: tuple[Given, ...]
    path: str

    @property
    def name(self) -> str:
        return self.closure.name


@dataclass(frozen=True)
class Part:
    """A path inside an instance, on the way to one of its weights."""

    path: str


@dataclass(frozen=True)
class Along:
    """A tensor that waits to be lined up with the other operand of an elementwise operation."""

    tensor: Node
    axis: int


@dataclass(frozen=True)
class Failed:
    """What a name holds after a mistake in its `let`, so that the rest can still be checked."""

    error: Diagnostic
    name: str = "?"


Value: TypeAlias = Union[
    bool, int, float, str, tuple["Value", ...],
    Node, Along, Normal, Uniform,
    Closure, Instance, Part, Failed, "Builtin", "Module", None,
]  # fmt: skip


def is_int(value: Value) -> TypeGuard[int]:
    return type(value) is int


def is_number(value: Value) -> TypeGuard[float]:
    return type(value) in (int, float)


def is_data(value: Value) -> bool:
    """Whether it is made of numbers, bools, strings and `none` alone."""
    if isinstance(value, tuple):
        return all(map(is_data, value))
    return value is None or isinstance(value, (int, float, str))


def show(value: Value, room: int = 60) -> str:
    """A value much as a source would write it, and a tensor by its type."""
    match value:
        case None | bool():
            return str(value).lower()
        case int() | float():
            return str(value)
        case str():
            return f'"{value[:room]}"'
        case tuple():
            parts: list[str] = []
            for element in value:
                if room <= 0:
                    parts.append("...")
                    break
                parts.append(show(element, room - 2))
                room -= len(parts[-1]) + 2
            return f"[{', '.join(parts)}]"
        case Node():
            return f"{'' if value.type.kind == REAL else value.type.kind}{list(value.shape)}"
        case Along():
            return f"along({show(value.tensor)}, {value.axis})"
        case Normal() | Uniform():
            return f"{type(value).__name__.lower()}(...)"
        case Instance() | Part():
            return value.path
        case _:
            return value.name


def describe(value: Value) -> str:
    """A value with what sort of thing it is: `the int 3`, `a tensor [3, 32, 32]`."""
    match value:
        case None | bool() | Along():
            return f"`{show(value)}`"
        case Node():
            return f"a tensor {show(value)}"
        case int() | float() | str() | tuple():
            sort = {int: "int", float: "real", str: "string", tuple: "list"}[type(value)]
            return f"the {sort} {show(value)}"
        case Normal() | Uniform():
            return f"the initialiser {show(value)}"
        case _:
            sorts = {"Instance": "layer", "Part": "layer", "Module": "import"}
            return f"the {sorts.get(type(value).__name__, 'block')} `{show(value)}`"


# Each of these gives the value as one sort of thing, or says that `what` must be one.


def as_bool(value: Value, what: str) -> bool:
    if isinstance(value, bool):
        return value
    help = "choose by a tensor with `where(condition, a, b)`" if isinstance(value, Node) else ""
    raise Mistake(f"{what} must be true or false, not {describe(value)}", help)


def as_int(value: Value, what: str) -> int:
    if is_int(value):
        return value
    raise Mistake(f"{what} must be an int, not {describe(value)}", rounding_help(value))


def as_real(value: Value, what: str) -> float:
    if is_number(value):
        return float(value)
    raise Mistake(f"{what} must be a number, not {describe(value)}")


def as_list(value: Value, what: str) -> tuple[Value, ...]:
    if isinstance(value, tuple):
        return value
    help = f"count up to it with `0..{value}`" if is_int(value) and "loop" in what else ""
    raise Mistake(f"{what} must be a list, not {describe(value)}", help)


def as_ints(value: Value, what: str) -> tuple[int, ...]:
    return tuple(as_int(element, f"each of {what}") for element in as_list(value, what))


def as_shape(value: Value, what: str) -> Shape:
    shape = as_ints(value, what)
    if any(size < 1 for size in shape):
        help = "every size is known while compiling, and the batch is not among them"
        raise Mistake(f"every size must be positive, unlike {show(shape)}", help * (-1 in shape))
    check_size(shape)
    return shape


def as_tensor(value: Value, what: str) -> Node:
    """Numbers, bools and nested lists of them become constants."""
    if isinstance(value, Node):
        return value
    shape: list[int] = []
    cells: Sequence[Value] = (value,)
    while rows := [cell for cell in cells if isinstance(cell, tuple)]:
        if len(rows) < len(cells) or len({len(row) for row in rows}) > 1:
            raise Mistake(f"the rows of {show(value)} differ in length, so it is no tensor")
        shape.append(len(rows[0]))
        cells = [cell for row in rows for cell in row]
    numbers = tuple(float(cell) for cell in cells if isinstance(cell, int | float))
    kinds = {BOOL if isinstance(cell, bool) else REAL for cell in cells}
    if len(numbers) < len(cells) or len(kinds) != 1:
        help = "join tensors with `concat` or `stack`" if shape else ""
        raise Mistake(f"{what} must be a tensor, not {describe(value)}", help)
    return p.Constant(numbers, tuple(shape), kinds.pop())()


def as_axis(axis: int, x: Node) -> int:
    """Negative axes count from the end."""
    if not -x.rank <= axis < x.rank:
        help = "axes are one example's: the batch is not among them"
        raise Mistake(f"{describe(x)} has no axis {axis}", help)
    return axis % x.rank


def as_axes(value: Value, x: Node) -> Axes:
    """One axis, a list of them, or `none` for all."""
    if value is None:
        return tuple(range(x.rank))
    axes = as_ints(value if isinstance(value, tuple) else (value,), "the axes")
    return tuple(sorted(as_axis(axis, x) for axis in axes))


def rounding_help(value: Value) -> str:
    return "divide with `//`, or round with `floor` or `ceil`" if isinstance(value, float) else ""


def tensors_in(value: Value) -> tuple[Node, ...]:
    if isinstance(value, tuple):
        return tuple(tensor for element in value for tensor in tensors_in(element))
    return (value,) if isinstance(value, Node) else ()


# Limits


def check_size(shape: Shape) -> None:
    if len(shape) > limits.RANK:
        raise Mistake(f"a tensor can have {limits.RANK} axes, not {len(shape):,}")
    elements = 1
    for size in shape:
        elements *= size
    if elements > limits.ELEMENTS:
        raise Mistake(
            f"a tensor {list(shape)} has {elements:,} elements; the limit is {limits.ELEMENTS:,}"
        )


def check_length(length: int) -> None:
    if length > limits.LIST_LENGTH:
        raise Mistake(f"{length:,} elements are too many: a list can hold {limits.LIST_LENGTH:,}")


def weigh(items: tuple[Value, ...]) -> int:
    """How many elements a list holds, with those of the lists inside it."""
    total, level = 0, [items]
    for _ in range(limits.NESTING):
        total += sum(map(len, level))
        check_length(total)
        level = [element for row in level for element in row if isinstance(element, tuple)]
        if not level:
            return total
    raise Mistake(f"lists nest more than {limits.NESTING} deep")
