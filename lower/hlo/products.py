"""Dots and convolutions, and the arithmetic that they are done in."""

from dataclasses import dataclass
from math import prod
from typing import Any, Literal

from ...graph.types import Axes, Shape, other_axes, sizes
from ...graph.window import Window
from .arrays import reshape, transpose
from .bindings import ir, stablehlo
from .values import ANY, Element, Value, convert, element_of, pairs, shape_of, tensor


@dataclass(frozen=True)
class Arithmetic:
    """The types in which a product takes its operands and gives its result."""

    operands: Element
    result: Element
    precision: Literal["DEFAULT", "HIGH", "HIGHEST"]
    """Anything less than HIGHEST lets a GPU round float32 operands to TF32."""

    def apply(self, op: Any, shape: Shape, a: Value, b: Value, *more: Any, **named: Any) -> Value:
        """A product op, whose result comes back in the type that `a` came in."""
        operands = convert(a, self.operands), convert(b, self.operands)
        precision = ir.ArrayAttr.get([stablehlo.PrecisionAttr.get(self.precision)] * 2)
        y = op(tensor(shape, self.result), *operands, *more, precision_config=precision, **named)
        return convert(y, element_of(a))


def dot(
    a: Value,
    b: Value,
    contracted: tuple[Axes, Axes],
    paired: tuple[Axes, Axes],
    arithmetic: Arithmetic,
) -> Value:
    shape = sizes(shape_of(a), paired[0])
    for side, own in enumerate((shape_of(a), shape_of(b))):
        shape += sizes(own, other_axes(len(own), contracted[side] + paired[side]))
    free = other_axes(len(shape_of(b)), contracted[1] + paired[1])
    if len(free) > 1 and (arithmetic.operands, arithmetic.result) == ("bf16", "f32"):
        # XLA:CPU can't run some such products, unless the free axes of b are merged.
        order, merged = paired[1] + contracted[1], sizes(shape_of(b), free)
        columns = ANY if ANY in merged else prod(merged)
        b = reshape(transpose(b, order + free), (*sizes(shape_of(b), order), columns))
        axes, count = tuple(range(len(order))), len(paired[1])
        y = dot(a, b, (contracted[0], axes[count:]), (paired[0], axes[:count]), arithmetic)
        return reshape(y, shape)
    numbers = stablehlo.DotDimensionNumbers.get(*map(list, (*paired, *contracted)))
    return arithmetic.apply(stablehlo.dot_general, shape, a, b, numbers)


def convolution(
    x: Value,
    kernel: Value,
    layouts: tuple[Axes, Axes, Axes],
    window: Window,
    arithmetic: Arithmetic,
    *,
    spread: Shape | None = None,
    feature_groups: int = 1,
    batch_groups: int = 1,
) -> Value:
    """Cross-correlate `x`, its cells `spread` apart, with a kernel.

    `layouts` says where to find [batch, in, ..space] in `x`, [out, in, ..window] in the kernel
    and [batch, out, ..space] in the result.
    """
    inner, weights, outer = layouts
    batch, _, *space = sizes(shape_of(x), inner)
    if spread:
        space = [(n - 1) * by + 1 for n, by in zip(space, spread, strict=True)]
    result = (batch // batch_groups, shape_of(kernel)[weights[0]], *window.output(tuple(space)))
    numbers = stablehlo.ConvDimensionNumbers.get(
        *(inner[0], inner[1], list(inner[2:])),
        *(weights[1], weights[0], list(weights[2:])),
        *(outer[0], outer[1], list(outer[2:])),
    )
    return arithmetic.apply(
        stablehlo.convolution,
        tuple(result[outer.index(axis)] for axis in range(len(outer))),
        x,
        kernel,
        numbers,
        feature_groups,
        batch_groups,
        window_strides=window.stride,
        padding=pairs(window.padding),
        lhs_dilation=spread,
        rhs_dilation=window.dilation,
    )
