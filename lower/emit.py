"""Each primitive as StableHLO. A per-example value gains the batch as its first axis."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import inf

from ..graph import primitives as p
from ..graph.node import Node, Primitive
from ..graph.options import DType
from ..graph.types import REAL, Axes, Bool, Index, Kind, Real, Shape
from . import hlo
from .emit_conv import convolution
from .hlo import Value
from .primitives import (
    AllRows,
    CarelessMaximum,
    ChannelsLast,
    Embedded,
    Fence,
    FusedSum,
    Narrow,
    OuterSum,
    Stored,
)


def element(kind: Kind, dtype: DType) -> hlo.Element:
    match kind:
        case Real():
            return "f64" if dtype == "f64" else "f32"
        case Index():
            return "i32"
        case Bool():
            return "i1"


ARITHMETIC: dict[DType, hlo.Arithmetic] = {
    "f32": hlo.Arithmetic("f32", "f32", "HIGHEST"),
    "f64": hlo.Arithmetic("f64", "f64", "HIGHEST"),
    "tf32": hlo.Arithmetic("f32", "f32", "HIGH"),
    "bf16": hlo.Arithmetic("bf16", "f32", "DEFAULT"),
}


class Emitter:
    """Emits nodes into the current block, for `batch` examples, starting from `given` values."""

    def __init__(self, given: Mapping[Node, Value], batch: int, dtype: DType) -> None:
        self._values = dict(given)
        self._batch = batch
        self._dtype: DType = dtype
        self._real: hlo.Element = element(REAL, dtype)

    def emit(self, nodes: Iterable[Node]) -> None:
        """Each node must come after its operands."""
        for node in nodes:
            # These wait for a reader, who may want them with a batch axis.
            if node.type.per_example or not isinstance(node.op, p.Constant | p.Broadcast):
                self.value(node)

    def value(self, node: Node) -> Value:
        if node not in self._values:
            with hlo.located(node.origin):
                self._values[node] = self._compute(node)
        return self._values[node]

    def _for_each_example(self, node: Node) -> Value:
        """The node's value with a batch axis, whether or not it has one of its own."""
        if node.type.per_example:
            return self.value(node)
        shape = (self._batch, *node.shape)
        match node.op:
            case p.Constant(values=(_,) as values, kind=kind):
                return hlo.constant(values, shape, element(kind, self._dtype))
            case p.Broadcast(_, axes) if node not in self._values:
                return hlo.broadcast(self.value(node.operands[0]), shape, _shifted(axes, 1))
            case _:
                return hlo.broadcast(self.value(node), shape, tuple(range(1, len(shape))))

    def _compute(self, node: Node) -> Value:
        shape = node.type.batched(self._batch)
        lead = int(node.type.per_example)
        arithmetic = ARITHMETIC[self._dtype]
        match node.op:
            case p.Constant(values, _, kind):
                return hlo.constant(values, shape, element(kind, self._dtype))
            case p.Iota():
                return hlo.iota(shape, 0)
            case p.BatchSize():  # a tile is given the whole batch's instead
                return hlo.count(self._batch, self._real)
            case Embedded(array):
                return hlo.constant(array, shape, self._real)
            case p.Dot() | p.Conv() | p.ConvInputAdjoint() | p.ConvKernelAdjoint() | ChannelsLast():
                return self._product(node, node.op, arithmetic)
            case Narrow(op):
                return self._product(node, op, replace(arithmetic, result=arithmetic.operands))
            case p.Take() if not node.operands[0].type.per_example:
                return hlo.gather(*map(self.value, node.operands), paired=0)
            case _:
                pass

        # The other primitives take a batch axis on all of their operands, or on none.
        batched = lead or any(x.type.per_example for x in node.operands)
        operands = [self._for_each_example(x) if batched else self.value(x) for x in node.operands]
        x = operands[0]
        match node.op:
            case p.Unary(function) | p.Binary(function) | p.Logic(function):
                return hlo.elementwise(function, *operands)
            case p.Compare(relation):
                return hlo.compare(relation, *operands)
            case p.Select():
                return hlo.elementwise("select", *operands)
            case p.Convert():
                return hlo.convert(x, self._real)
            case p.StopGradient() | p.Replicate():
                return x
            case Fence():
                return hlo.round_to_own_precision(x)
            case Stored():  # XLA never repeats a division, and can't see that this one is by 1
                ones = hlo.constant([1], shape, self._real)
                return hlo.elementwise("divide", x, hlo.elementwise("select", _is_nan(x), x, ones))

            case p.Reshape():
                return hlo.reshape(x, shape)
            case p.Transpose(permutation):
                return hlo.transpose(x, (0,) * lead + _shifted(permutation, lead))
            case p.Broadcast(_, axes):
                return hlo.broadcast(x, shape, (0,) * lead + _shifted(axes, lead))
            case p.Slice(start, stop, step):
                return hlo.strided_slice(
                    x, (0,) * lead + start, shape[:lead] + stop, (1,) * lead + step
                )
            case p.Pad(low, high, interior, value):
                none: Shape = (0,) * lead
                return hlo.pad(x, value, none + low, none + high, none + interior)
            case p.Reverse(axes):
                return hlo.reverse(x, _shifted(axes, lead))
            case p.Concat(axis):
                return hlo.concatenate(operands, axis + lead)
            case p.Take():
                return hlo.gather(x, operands[1], paired=1)
            case p.TakeAdjoint():
                zeros = hlo.constant([0], shape, self._real)
                return hlo.scatter_add(zeros, operands[1], x, paired=lead)

            case p.Reduce(reduction, axes):
                initial, combine = _REDUCTIONS[reduction]
                return hlo.reduce([x], [initial], _shifted(axes, lead), combine)[0]
            case CarelessMaximum(axes):
                return hlo.reduce([x], [-inf], _shifted(axes, lead), _maximum)[0]
            case FusedSum(axis):
                sums = hlo.reduce(operands, [0] * len(operands), (axis + lead,), _add_in_place)
                return hlo.concatenate(sums, lead)
            case AllRows():
                return hlo.as_matrix(x)
            case OuterSum():
                a, b = (hlo.as_matrix(each) for each in operands)
                return hlo.dot(a, b, ((0,), (0,)), ((), ()), arithmetic)
            case p.BatchSum():
                return hlo.reduce([x], [0], (0,), hlo.add_terms)[0]
            case p.ArgMax(axis):
                positions = hlo.iota(hlo.shape_of(x), axis + lead)
                return hlo.reduce([x, positions], [-inf, 0], (axis + lead,), _first_maximum)[1]
            case p.Pool(reduction, window):
                initial, combine = _REDUCTIONS[reduction]
                return hlo.reduce_window(x, initial, window, combine)
            case _:
                raise NotImplementedError(f"{node.op} has no emission, and no rewrite removed it")

    def _product(self, node: Node, op: Primitive, arithmetic: hlo.Arithmetic) -> Value:
        if isinstance(op, p.Dot):
            return self._dot(op, node.operands[0], node.operands[1], arithmetic)
        return self._convolution(node, op, arithmetic)

    def _dot(self, dot: p.Dot, a: Node, b: Node, arithmetic: hlo.Arithmetic) -> Value:
        leads = int(a.type.per_example), int(b.type.per_example)

        def moved(axes: tuple[Axes, Axes], with_batch: bool) -> tuple[Axes, Axes]:
            first = (0,) * with_batch
            return first + _shifted(axes[0], leads[0]), first + _shifted(axes[1], leads[1])

        contracted = moved(dot.contracted, dot.over_batch)
        paired = moved(dot.paired, all(leads) and not dot.over_batch)
        product = hlo.dot(self.value(a), self.value(b), contracted, paired, arithmetic)
        if leads[0] == leads[1]:
            return product
        # The batch is the first free axis of the one operand that has it.
        batch = len(dot.paired[0]) + (len(dot.free(0, a.rank)) if leads[1] else 0)
        rank = len(hlo.shape_of(product))
        return hlo.transpose(product, (batch, *range(batch), *range(batch + 1, rank)))

    def _convolution(self, node: Node, op: Primitive, arithmetic: hlo.Arithmetic) -> Value:
        """An image that all examples share is a batch of one."""
        image, other = node.operands

        def as_batch(x: Node) -> Value:
            return (
                self.value(x) if x.type.per_example else hlo.reshape(self.value(x), (1, *x.shape))
            )

        first = as_batch(image)
        second = as_batch(other) if node.op.sums_batch else self.value(other)
        y = convolution(op, first, second, arithmetic)
        return hlo.reshape(y, node.type.batched(self._batch))


def _shifted(axes: Axes, by: int) -> Axes:
    return tuple(axis + by for axis in axes)


def _is_nan(x: Value) -> Value:
    return hlo.compare("ne", x, x)


def _maximum(a: Value, b: Value) -> list[Value]:
    return [hlo.elementwise("maximum", a, b)]


def _larger(a: Value, b: Value) -> list[Value]:
    """`maximum`, spelled out: XLA:CPU hands the plain op to a library that may drop NaNs."""
    wins = hlo.elementwise("or", hlo.compare("ge", a, b), _is_nan(a))
    return [hlo.elementwise("select", wins, a, b)]


def _first_maximum(a: Value, at_a: Value, b: Value, at_b: Value) -> list[Value]:
    """The larger value with its position: the earlier one on a tie. NaN is the largest."""
    a_is_nan = _is_nan(a)
    both_nan = hlo.elementwise("and", a_is_nan, _is_nan(b))
    tie = hlo.elementwise("or", hlo.compare("eq", a, b), both_nan)
    larger = hlo.elementwise("or", hlo.compare("gt", a, b), a_is_nan)
    wins = hlo.elementwise("select", tie, hlo.compare("lt", at_a, at_b), larger)
    return [hlo.elementwise("select", wins, a, b), hlo.elementwise("select", wins, at_a, at_b)]


def _add_in_place(*terms: Value) -> list[Value]:
    """Sums that XLA:CPU doesn't recognise as such, and so doesn't hand to a library."""
    pairs = zip(terms[: len(terms) // 2], terms[len(terms) // 2 :], strict=True)
    return [hlo.round_to_own_precision(hlo.elementwise("add", a, b)) for a, b in pairs]


_REDUCTIONS: dict[p.Reduction, tuple[float, hlo.Combine]] = {
    "sum": (0.0, hlo.add_terms),
    "max": (-inf, _larger),
}
