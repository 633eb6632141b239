"""Tensor types, constants, and sizes that are known only when a module runs."""

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ...graph.types import Shape
from .bindings import ir, stablehlo

Value = Any
"""An `ir.Value` that holds a ranked tensor."""
Element = Literal["f32", "f64", "bf16", "i32", "i1"]
NUMPY: dict[Element, type[np.generic]] = {
    "f32": np.float32,
    "f64": np.float64,
    "i32": np.int32,
    "i1": np.bool_,
}
ANY: int = ir.ShapedType.get_dynamic_size()
"""In place of a size: that of the batch which the function is called with."""

_batch: ContextVar[Value] = ContextVar("batch")


def shape_of(x: Value) -> Shape:
    return tuple(x.type.shape)


def element_of(x: Value) -> Element:
    name: Any = str(x.type.element_type)
    return name


def tensor(shape: Shape, element: Element) -> Any:
    return ir.RankedTensorType.get(shape, ir.Type.parse(element))


def like(x: Value, shape: Shape) -> Any:
    return ir.RankedTensorType.get(shape, x.type.element_type)


def constant(values: ArrayLike, shape: Shape, element: Element) -> Value:
    """`values` holds every element, or the one that fills the shape."""
    if ANY in shape:
        filler = constant(values, (), element)
        return stablehlo.dynamic_broadcast_in_dim(like(filler, shape), filler, measure(shape), ())
    type = tensor(shape, element)
    with np.errstate(over="ignore"):  # a real beyond float32 rounds to infinity
        array = np.ravel(np.asarray(values, NUMPY[element]))
    if element == "i1":
        dense = ir.DenseElementsAttr.get([ir.BoolAttr.get(bool(x)) for x in array], type)
    else:
        dense = ir.DenseElementsAttr.get(array, type=type.element_type, shape=list(shape))
    return stablehlo.constant(dense)


def index(value: int) -> Value:
    return _batch.get() if value == ANY else constant([value], (), "i32")


def count(value: int, element: Element) -> Value:
    """A size, as a real."""
    return convert(index(ANY), element) if value == ANY else constant([value], (), element)


def scalar_like(x: Value, value: float) -> Value:
    return constant([value], (), element_of(x))


def iota(shape: Shape, axis: int) -> Value:
    if ANY in shape:
        return stablehlo.dynamic_iota(tensor(shape, "i32"), measure(shape), axis)
    return stablehlo.iota(tensor(shape, "i32"), axis)


def convert(x: Value, element: Element) -> Value:
    return x if element == element_of(x) else stablehlo.convert(tensor(shape_of(x), element), x)


def measure(sizes: Shape, unknown: Value = None) -> Value:
    """The sizes as a vector, with `unknown` for `ANY`: by default, the batch's."""
    parts = [
        stablehlo.reshape(tensor((1,), "i32"), index(ANY) if unknown is None else unknown)
        if size == ANY
        else constant([size], (1,), "i32")
        for size in sizes
    ]
    return stablehlo.concatenate(parts, 0)


def size_of_any(x: Value) -> Value:
    return stablehlo.get_dimension_size(x, shape_of(x).index(ANY))


@contextmanager
def batch_from(arguments: Sequence[Value]) -> Generator[None]:
    """Inside, `ANY` is the batch size of these arguments."""
    token = _batch.set(next((size_of_any(x) for x in arguments if ANY in shape_of(x)), None))
    try:
        yield
    finally:
        _batch.reset(token)


def fill(region: Any, types: Sequence[Any], body: Callable[..., Sequence[Value]]) -> None:
    """Give an op's region its one block."""
    block = region.blocks.append(*types)
    with ir.InsertionPoint(block):
        stablehlo.return_(list(body(*block.arguments)))


def pairs(amounts: Sequence[tuple[int, int]]) -> Any:
    return ir.DenseElementsAttr.get(np.array(amounts, np.int64))
