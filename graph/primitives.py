"""The primitives, each with its type rule. docs/primitives.md gives their formulas.

Shapes and axes are one example's. A result is per-example when any operand is, unless the
primitive sums over the batch. Elementwise operands have one and the same shape.
"""

# Each type rule names its own operands, where the base class takes any number.
# pyright: reportIncompatibleMethodOverride=false

from dataclasses import dataclass, field, replace
from math import prod
from typing import Literal

from .errors import TypeMismatch, need
from .node import Primitive
from .types import BOOL, REAL, Axes, Index, Kind, Shape, Type, other_axes, sizes
from .weights import Initialiser, Range
from .window import Window

Role = Literal["input", "param", "state", "optimizer", "target", "rate", "random"]
UnaryFunction = Literal[
    "negate", "exp", "expm1", "log", "log1p", "sqrt", "rsqrt",
    "tanh", "sigmoid", "erf", "sin", "cos",
]  # fmt: skip
BinaryFunction = Literal["add", "subtract", "multiply", "divide", "power", "maximum", "minimum"]
Relation = Literal["lt", "le", "eq", "ne", "ge", "gt"]
Reduction = Literal["sum", "max"]


# Leaves


@dataclass(frozen=True)
class Argument(Primitive):
    """A value that the caller supplies. Params, state and optimizer state have an initialiser."""

    name: str
    role: Role
    type: Type
    initialiser: Initialiser | None = None
    range: Range = field(default_factory=Range)

    def infer(self) -> Type:
        return _result(self.type.shape, self.type.kind, self.type)


@dataclass(frozen=True)
class Constant(Primitive):
    """`values` holds every element in row-major order, or the one value that fills the shape."""

    values: tuple[float, ...]
    shape: Shape = ()
    kind: Kind = REAL

    def infer(self) -> Type:
        count = len(self.values)
        need(count in (1, prod(self.shape)), f"{count} values don't fill {list(self.shape)}")
        if isinstance(self.kind, Index):
            for value in (min(self.values), max(self.values)):
                need(0 <= value < self.kind.size, f"{value:g} is out of range for {self.kind}")
        return _result(self.shape, self.kind)


@dataclass(frozen=True)
class Iota(Primitive):
    size: int

    def infer(self) -> Type:
        return _result((self.size,), Index(self.size))


@dataclass(frozen=True)
class BatchSize(Primitive):
    """The number of examples in the whole batch: never a tile's or a shard's."""

    def infer(self) -> Type:
        return Type(())


# Elementwise


@dataclass(frozen=True)
class Unary(Primitive):
    function: UnaryFunction

    def infer(self, x: Type) -> Type:
        _need_real(self.function, x)
        return x


@dataclass(frozen=True)
class Binary(Primitive):
    """On a tie, `maximum` and `minimum` choose their first operand."""

    function: BinaryFunction

    def infer(self, a: Type, b: Type) -> Type:
        _need_real(self.function, a, b)
        return _elementwise(REAL, a, b)


@dataclass(frozen=True)
class Compare(Primitive):
    relation: Relation

    def infer(self, a: Type, b: Type) -> Type:
        need(type(a.kind) is type(b.kind), f"can't compare {a.kind} with {b.kind}")
        return _elementwise(BOOL, a, b)


@dataclass(frozen=True)
class Logic(Primitive):
    """Negation is `xor` with true."""

    function: Literal["and", "or", "xor"]

    def infer(self, a: Type, b: Type) -> Type:
        need(a.kind == b.kind == BOOL, f"`{self.function}` takes bools, not {a} and {b}")
        return _elementwise(BOOL, a, b)


@dataclass(frozen=True)
class Select(Primitive):
    def infer(self, condition: Type, yes: Type, no: Type) -> Type:
        need(condition.kind == BOOL, f"a condition must be bool, not {condition}")
        need(yes.kind == no.kind, f"can't choose between {yes.kind} and {no.kind}")
        return _elementwise(yes.kind, condition, yes, no)


@dataclass(frozen=True)
class Convert(Primitive):
    """A bool or an index as a real."""

    def infer(self, x: Type) -> Type:
        need(x.kind != REAL, f"{x} is real already")
        return replace(x, kind=REAL)


@dataclass(frozen=True)
class StopGradient(Primitive):
    def infer(self, x: Type) -> Type:
        _need_real("stop_gradient", x)
        return x


# Rearranging


@dataclass(frozen=True)
class Reshape(Primitive):
    shape: Shape

    def infer(self, x: Type) -> Type:
        need(
            prod(self.shape) == x.size,
            f"{x} has {x.size} elements, but {list(self.shape)} has {prod(self.shape)}",
        )
        return _result(self.shape, x.kind, x)


@dataclass(frozen=True)
class Transpose(Primitive):
    """Axis `i` of the result is axis `permutation[i]` of the operand."""

    permutation: Axes

    def infer(self, x: Type) -> Type:
        need(
            sorted(self.permutation) == list(range(x.rank)),
            f"{list(self.permutation)} is no permutation of the axes of {x}",
        )
        return replace(x, shape=sizes(x.shape, self.permutation))


@dataclass(frozen=True)
class Broadcast(Primitive):
    """Repeat along new axes. The operand's axes become `axes`, in order and at their own sizes."""

    shape: Shape
    axes: Axes

    def infer(self, x: Type) -> Type:
        result = _result(self.shape, x.kind, x)
        _need_axes(self.axes, result)
        need(
            list(self.axes) == sorted(self.axes) and sizes(self.shape, self.axes) == x.shape,
            f"{x} doesn't match axes {list(self.axes)} of {list(self.shape)}",
        )
        return result


@dataclass(frozen=True)
class Slice(Primitive):
    start: Shape
    stop: Shape
    step: Shape

    def infer(self, x: Type) -> Type:
        need(
            len(self.start) == len(self.stop) == len(self.step) == x.rank,
            f"a slice of {x} needs {x.rank} ranges",
        )
        shape: list[int] = []
        for start, stop, step, size in zip(self.start, self.stop, self.step, x.shape, strict=True):
            need(step > 0, f"a slice's step must be positive, not {step}")
            need(0 <= start < stop <= size, f"{start}:{stop} is no part of an axis of size {size}")
            shape.append(len(range(start, stop, step)))
        return replace(x, shape=tuple(shape))


@dataclass(frozen=True)
class Pad(Primitive):
    """Put `value` before, after and between the cells of each axis."""

    low: Shape
    high: Shape
    interior: Shape
    value: float = 0.0

    def infer(self, x: Type) -> Type:
        _need_real("pad", x)
        need(
            len(self.low) == len(self.high) == len(self.interior) == x.rank,
            f"padding {x} needs {x.rank} amounts",
        )
        need(all(n >= 0 for n in self.low + self.high + self.interior), "padding can't be negative")
        axes = zip(self.low, self.high, self.interior, x.shape, strict=True)
        return replace(x, shape=tuple(lo + n + (n - 1) * gap + hi for lo, hi, gap, n in axes))


@dataclass(frozen=True)
class Reverse(Primitive):
    axes: Axes

    def infer(self, x: Type) -> Type:
        _need_axes(self.axes, x)
        return x


@dataclass(frozen=True)
class Concat(Primitive):
    axis: int

    def infer(self, *parts: Type) -> Type:
        need(bool(parts), "there is nothing to concatenate")
        first = parts[0]
        _need_axes((self.axis,), first)
        rest = other_axes(first.rank, (self.axis,))
        for part in parts:
            need(
                (part.kind, part.rank) == (first.kind, first.rank)
                and sizes(part.shape, rest) == sizes(first.shape, rest),
                f"{first} and {part} may differ only along axis {self.axis}",
            )
        shape = list(first.shape)
        shape[self.axis] = sum(part.shape[self.axis] for part in parts)
        return _result(tuple(shape), first.kind, *parts)


@dataclass(frozen=True)
class Take(Primitive):
    """Look up rows of a table: [n, ..row] at index<n>[..at] gives [..at, ..row]."""

    def infer(self, table: Type, indices: Type) -> Type:
        need(table.rank > 0, "a scalar has no rows to take")
        _need_index(indices, table.shape[0])
        return _result(indices.shape + table.shape[1:], table.kind, table, indices)


@dataclass(frozen=True)
class TakeAdjoint(Primitive):
    """Add each row into a table of zeros, at its index: one table per example, or one for all."""

    size: int
    over_batch: bool = False

    @property
    def sums_batch(self) -> bool:
        return self.over_batch

    def infer(self, rows: Type, indices: Type) -> Type:
        _need_real("take's adjoint", rows)
        _need_index(indices, self.size)
        need(rows.shape[: indices.rank] == indices.shape, f"{rows} has no row for each {indices}")
        table = _result((self.size, *rows.shape[indices.rank :]), REAL, rows, indices)
        return _summed(table, rows) if self.over_batch else table


# Reducing


@dataclass(frozen=True)
class Reduce(Primitive):
    reduction: Reduction
    axes: Axes

    def infer(self, x: Type) -> Type:
        _need_real(self.reduction, x)
        _need_axes(self.axes, x)
        return replace(x, shape=sizes(x.shape, other_axes(x.rank, self.axes)))


@dataclass(frozen=True)
class ArgMax(Primitive):
    """The position of the first maximum along an axis."""

    axis: int

    def infer(self, x: Type) -> Type:
        return replace(Reduce("max", (self.axis,)).infer(x), kind=Index(x.shape[self.axis]))


@dataclass(frozen=True)
class BatchSum(Primitive):
    @property
    def sums_batch(self) -> bool:
        return True

    def infer(self, x: Type) -> Type:
        _need_real("a sum over the batch", x)
        return _summed(x, x)


@dataclass(frozen=True)
class Replicate(Primitive):
    """Give each example its own copy of a shared value: the adjoint of `BatchSum`."""

    def infer(self, x: Type) -> Type:
        need(not x.per_example, f"{x} is per-example already")
        return replace(x, per_example=True)


# Products


@dataclass(frozen=True)
class Dot(Primitive):
    """Sum products over the `contracted` axes of (a, b), and over the batch if `over_batch`.

    The result's axes are the `paired` ones, then the rest of a's, then the rest of b's.
    """

    contracted: tuple[Axes, Axes]
    paired: tuple[Axes, Axes] = ((), ())
    over_batch: bool = False

    @property
    def sums_batch(self) -> bool:
        return self.over_batch

    def free(self, side: int, rank: int) -> Axes:
        """The axes of operand `side` that the other operand doesn't meet."""
        return other_axes(rank, self.contracted[side] + self.paired[side])

    def infer(self, a: Type, b: Type) -> Type:
        _need_real("a product", a, b)
        for side, x in enumerate((a, b)):
            _need_axes(self.contracted[side] + self.paired[side], x)
        for left, right in (self.contracted, self.paired):
            need(
                sizes(a.shape, left) == sizes(b.shape, right),
                f"axes {list(left)} of {a} don't match axes {list(right)} of {b}",
            )
        shape = sizes(a.shape, self.paired[0] + self.free(0, a.rank))
        result = _result(shape + sizes(b.shape, self.free(1, b.rank)), REAL, a, b)
        return _summed(result, a, b) if self.over_batch else result


@dataclass(frozen=True)
class Conv(Primitive):
    """Cross-correlate [in, ..space] with a shared kernel [out, in / groups, ..window]."""

    window: Window
    groups: int = 1

    def infer(self, x: Type, kernel: Type) -> Type:
        _need_real("a convolution", x, kernel)
        need(not kernel.per_example, "a convolution's kernel must be shared by all examples")
        need(
            x.rank == self.window.rank + 1 and kernel.shape[2:] == self.window.size,
            f"{x} and kernel {kernel} don't fit a window of {list(self.window.size)}",
        )
        out, each = kernel.shape[:2]
        need(
            x.shape[0] == each * self.groups,
            f"{x} has {x.shape[0]} channels, but kernel {kernel} reads "
            f"{self.groups} group(s) of {each}",
        )
        need(out % self.groups == 0, f"{out} output channels don't split into {self.groups} groups")
        return replace(x, shape=(out, *self.window.output(x.shape[1:])))


@dataclass(frozen=True)
class ConvInputAdjoint(Primitive):
    """The adjoint of `conv` in its input, whose spatial shape is `space`: a transposed conv."""

    conv: Conv
    space: Shape

    def infer(self, y: Type, kernel: Type) -> Type:
        need(kernel.rank > 2, f"{kernel} is no kernel")
        x = _result((kernel.shape[1] * self.conv.groups, *self.space), REAL, y)
        _need_same(self.conv.infer(x, kernel), y)
        return x


@dataclass(frozen=True)
class ConvKernelAdjoint(Primitive):
    """The adjoint of `conv` in its kernel. The kernel is shared, so it sums over the batch."""

    conv: Conv

    @property
    def sums_batch(self) -> bool:
        return True

    def infer(self, x: Type, y: Type) -> Type:
        kernel = Type((y.shape[0], x.shape[0] // self.conv.groups, *self.conv.window.size))
        _need_same(self.conv.infer(x, kernel), y)
        return kernel


# Pooling, over the last axes


@dataclass(frozen=True)
class Pool(Primitive):
    """Padding counts as 0 in a sum, and as −∞ in a maximum."""

    reduction: Reduction
    window: Window

    def infer(self, x: Type) -> Type:
        _need_real("pooling", x)
        lead, space = x.shape[: -self.window.rank], x.shape[-self.window.rank :]
        return replace(x, shape=lead + self.window.output(space))


@dataclass(frozen=True)
class PoolArgMax(Primitive):
    """Which tap of each window holds its first maximum, in row-major order."""

    window: Window

    def infer(self, x: Type) -> Type:
        return replace(Pool("max", self.window).infer(x), kind=Index(self.window.taps))


@dataclass(frozen=True)
class PoolAdjoint(Primitive):
    """Add each cell of `y` to every tap of its window, or only to the tap that `choice` names."""

    window: Window
    space: Shape

    def infer(self, y: Type, choice: Type | None = None) -> Type:
        x = replace(y, shape=y.shape[: -self.window.rank] + self.space)
        _need_same(Pool("sum", self.window).infer(x), y)
        if choice is not None:
            _need_same(PoolArgMax(self.window).infer(x), choice)
        return x


def _result(shape: Shape, kind: Kind, *operands: Type) -> Type:
    if min(shape, default=1) < 1:
        raise TypeMismatch(f"every size must be positive, unlike {list(shape)}")
    return Type(shape, kind, any(x.per_example for x in operands))


def _elementwise(kind: Kind, first: Type, *rest: Type) -> Type:
    for x in rest:
        if x.shape != first.shape:
            raise TypeMismatch(f"shapes {list(first.shape)} and {list(x.shape)} differ")
    return Type(first.shape, kind, first.per_example or any(x.per_example for x in rest))


def _summed(result: Type, *terms: Type) -> Type:
    need(all(x.per_example for x in terms), "only a per-example value sums over the batch")
    return replace(result, per_example=False)


def _need_real(what: str, *operands: Type) -> None:
    for x in operands:
        if x.kind != REAL:
            raise TypeMismatch(f"{what} takes reals, not {x}")


def _need_index(x: Type, size: int) -> None:
    need(isinstance(x.kind, Index) and x.kind.size <= size, f"expected index<{size}>, not {x}")


def _need_axes(axes: Axes, x: Type) -> None:
    if not all(0 <= axis < x.rank for axis in axes):
        raise TypeMismatch(f"{x} lacks one of the axes {list(axes)}")
    if len(set(axes)) < len(axes):
        raise TypeMismatch(f"axes {list(axes)} repeat")


def _need_same(expected: Type, actual: Type) -> None:
    def spell(x: Type) -> str:
        return f"{'per-example' if x.per_example else 'shared'} {x}"

    need(expected == actual, f"expected {spell(expected)}, not {spell(actual)}")
