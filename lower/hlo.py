"""StableHLO ops on MLIR values: the one file that touches jaxlib's MLIR bindings.

Shapes and axes here are those of whole arrays, with the batch where a value has one.
"""

# The bindings' stubs are incomplete.
# pyright: reportMissingTypeStubs=false, reportUnknownMemberType=false
# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false, reportCallIssue=false

import os
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import PurePath
from typing import Any, Literal

import numpy as np

# jax sets this when it is imported. Without it, a jaxlib loaded first logs every start-up step.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")

from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _jax_mlir_ext
from jaxlib.mlir.dialects import chlo, func, stablehlo

from ..graph.origin import Origin
from ..graph.types import Axes, Shape, other_axes, sizes
from ..graph.window import Window

Value = Any
"""An `ir.Value` that holds a ranked tensor."""
Element = Literal["f32", "f64", "i32", "i1"]
NUMPY: dict[Element, type[np.generic]] = {
    "f32": np.float32,
    "f64": np.float64,
    "i32": np.int32,
    "i1": np.bool_,
}


@dataclass(frozen=True)
class Port:
    """An argument or a result of a function."""

    name: str
    shape: Shape
    element: Element


# Modules and functions


def module(name: str, build: Callable[[], object]) -> str:
    """The text of a module that holds the functions which `build` defines."""
    with _context(), ir.Location.unknown():
        built = ir.Module.create()
        built.operation.attributes["sym_name"] = ir.StringAttr.get(name)
        with ir.InsertionPoint(built.body):
            build()
        built.operation.verify()
        text = built.operation.get_asm(
            enable_debug_info=True, use_name_loc_as_prefix=True, assume_verified=True
        )
        return str(text)


def _context() -> Any:
    context, registry = ir.Context(), ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    context.append_dialect_registry(registry)
    context.load_all_available_dialects()
    stablehlo.register_dialect(context)
    chlo.register_dialect(context)
    context.enable_multithreading(False)
    return context


def function(
    name: str,
    arguments: Sequence[Port],
    results: Sequence[Port],
    body: Callable[[list[Value]], Sequence[Value]],
) -> Callable[[Sequence[Value]], list[Value]]:
    """Define a function, public only if it is `main`, and return the way to call it."""

    def types(ports: Sequence[Port]) -> list[Any]:
        return [_tensor(port.shape, port.element) for port in ports]

    def names(ports: Sequence[Port]) -> Any:
        return ir.ArrayAttr.get(
            [ir.DictAttr.get({"netc.name": ir.StringAttr.get(port.name)}) for port in ports]
        )

    visibility = "public" if name == "main" else "private"
    defined = func.FuncOp(name, (types(arguments), types(results)), visibility=visibility)
    if name == "main":
        defined.arg_attrs, defined.result_attrs = names(arguments), names(results)
    block = defined.add_entry_block([ir.Location.name(port.name) for port in arguments])
    with ir.InsertionPoint(block):
        func.ReturnOp(list(body(list(block.arguments))))
    return lambda values: list(func.CallOp(defined, list(values)).results)


@contextmanager
def located(origin: Origin) -> Generator[None]:
    """Mark the ops built inside with a layer's path and its place in the source."""
    location = ir.Location.unknown()
    if span := origin.span:  # the file's name alone: its folder is nobody else's business
        location = ir.Location.file(PurePath(span.file).name, span.line, span.column)
    if name := ".".join(filter(None, (origin.path, "backward" if origin.backward else ""))):
        location = ir.Location.name(name, location)
    with location:
        yield


def loop(
    start: int,
    stop: int,
    step: int,
    carried: Sequence[Value],
    body: Callable[[Value, list[Value]], Sequence[Value]],
) -> list[Value]:
    """`for i in range(start, stop, step): carried = body(i, carried)`"""
    initial = [index(start), *carried]
    types = [x.type for x in initial]
    op = stablehlo.WhileOp(types, initial)

    def turn(i: Value, *values: Value) -> list[Value]:
        return [elementwise("add", i, index(step)), *body(i, list(values))]

    def unfinished(i: Value, *_: Value) -> list[Value]:
        return [compare("lt", i, index(stop))]

    _fill(op.cond, types, unfinished)
    _fill(op.body, types, turn)
    return list(op.results)[1:]


def _fill(region: Any, types: Sequence[Any], body: Callable[..., Sequence[Value]]) -> None:
    block = region.blocks.append(*types)
    with ir.InsertionPoint(block):
        stablehlo.return_(list(body(*block.arguments)))


# Types and constants


def shape_of(x: Value) -> Shape:
    return tuple(x.type.shape)


def element_of(x: Value) -> Element:
    name: Any = str(x.type.element_type)
    return name


def _tensor(shape: Shape, element: Element) -> Any:
    return ir.RankedTensorType.get(shape, ir.Type.parse(element))


def _like(x: Value, shape: Shape) -> Any:
    return ir.RankedTensorType.get(shape, x.type.element_type)


def constant(values: Sequence[float], shape: Shape, element: Element) -> Value:
    """`values` holds every element, or the one that fills the shape."""
    tensor = _tensor(shape, element)
    if element == "i1":
        dense = ir.DenseElementsAttr.get([ir.BoolAttr.get(bool(x)) for x in values], tensor)
    else:
        with np.errstate(over="ignore"):  # a real beyond float32 rounds to infinity
            array = np.array(values, NUMPY[element])
        dense = ir.DenseElementsAttr.get(array, type=tensor.element_type, shape=list(shape))
    return stablehlo.constant(dense)


def index(value: int) -> Value:
    return constant([value], (), "i32")


def scalar_like(x: Value, value: float) -> Value:
    return constant([value], (), element_of(x))


def iota(shape: Shape, axis: int) -> Value:
    return stablehlo.iota(_tensor(shape, "i32"), axis)


# Elementwise

_RENAMED = {
    "exp": "exponential",
    "expm1": "exponential_minus_one",
    "log1p": "log_plus_one",
    "sigmoid": "logistic",
    "sin": "sine",
    "cos": "cosine",
    "and": "and_",
    "or": "or_",
}


def elementwise(name: str, *operands: Value) -> Value:
    return getattr(chlo if name == "erf" else stablehlo, _RENAMED.get(name, name))(*operands)


def compare(relation: str, a: Value, b: Value) -> Value:
    return stablehlo.compare(a, b, stablehlo.ComparisonDirectionAttr.get(relation.upper()))


def convert(x: Value, element: Element) -> Value:
    return stablehlo.convert(_tensor(shape_of(x), element), x)


def round_to_own_precision(x: Value) -> Value:
    """The identity, as an op that XLA neither removes nor hands to a library."""
    limits = np.finfo(NUMPY[element_of(x)])
    return stablehlo.reduce_precision(x, limits.nexp, limits.nmant)


# Rearranging


def reshape(x: Value, shape: Shape) -> Value:
    return x if shape == shape_of(x) else stablehlo.reshape(_like(x, shape), x)


def as_matrix(x: Value) -> Value:
    *rows, columns = shape_of(x)
    return reshape(x, (prod(rows), columns))


def transpose(x: Value, permutation: Axes) -> Value:
    if list(permutation) == sorted(permutation):
        return x
    return stablehlo.transpose(x, permutation)


def broadcast(x: Value, shape: Shape, axes: Axes) -> Value:
    return stablehlo.broadcast_in_dim(_like(x, shape), x, axes)


def reverse(x: Value, axes: Axes) -> Value:
    return stablehlo.reverse(x, axes)


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    return stablehlo.concatenate(list(parts), axis)


def pad(x: Value, value: float, low: Shape, high: Shape, interior: Shape) -> Value:
    return stablehlo.pad(x, scalar_like(x, value), low, high, interior)


def strided_slice(x: Value, start: Shape, stop: Shape, step: Shape) -> Value:
    if stop == shape_of(x) and not any(start) and all(by == 1 for by in step):
        return x
    return stablehlo.slice(x, start, stop, step)


def rows(x: Value, first: Value, count: int) -> Value:
    """x[first : first + count]"""
    rest = shape_of(x)[1:]
    return stablehlo.dynamic_slice(x, [first] + [index(0)] * len(rest), (count, *rest))


def with_rows(x: Value, first: Value, new: Value) -> Value:
    """`x`, with `new` in place of its rows from `first` on."""
    return stablehlo.dynamic_update_slice(x, new, [first] + [index(0)] * (len(shape_of(x)) - 1))


def gather(table: Value, indices: Value, paired: int) -> Value:
    """Look up rows. The first `paired` axes of the table and of the indices go together."""
    lead, row = shape_of(indices), shape_of(table)[paired + 1 :]
    numbers = stablehlo.GatherDimensionNumbers.get(
        offset_dims=list(range(len(lead), len(lead) + len(row))),
        collapsed_slice_dims=[paired],
        operand_batching_dims=list(range(paired)),
        start_indices_batching_dims=list(range(paired)),
        start_index_map=[paired],
        index_vector_dim=len(lead),
    )
    return stablehlo.gather(table, indices, numbers, (1,) * (paired + 1) + row)


def scatter_add(table: Value, indices: Value, updates: Value, paired: int) -> Value:
    """Add rows where `gather` would read them."""
    lead = len(shape_of(indices))
    numbers = stablehlo.ScatterDimensionNumbers.get(
        update_window_dims=list(range(lead, len(shape_of(updates)))),
        inserted_window_dims=[paired],
        input_batching_dims=list(range(paired)),
        scatter_indices_batching_dims=list(range(paired)),
        scattered_dims_to_operand_dims=[paired],
        index_vector_dim=lead,
    )
    op = stablehlo.ScatterOp([table.type], [table], indices, [updates], numbers)
    _fill(op.update_computation, [_like(table, ())] * 2, add_terms)
    return op.result


# Reducing

Combine = Callable[..., Sequence[Value]]
"""Takes two tuples of scalars, one after the other, and gives one."""


def add_terms(a: Value, b: Value) -> list[Value]:
    return [elementwise("add", a, b)]


def reduce(
    inputs: Sequence[Value], initial: Sequence[float], axes: Axes, combine: Combine
) -> list[Value]:
    shape = shape_of(inputs[0])
    kept = sizes(shape, other_axes(len(shape), axes))
    scalars = [scalar_like(x, value) for x, value in zip(inputs, initial, strict=True)]
    op = stablehlo.ReduceOp([_like(x, kept) for x in inputs], inputs, scalars, sorted(axes))
    _fill(op.body, [x.type for x in scalars] * 2, combine)
    return list(op.results)


def reduce_window(x: Value, initial: float, window: Window, combine: Combine) -> Value:
    """The window slides over the last axes of `x`."""
    lead, space = shape_of(x)[: -window.rank], shape_of(x)[-window.rank :]
    ones = (1,) * len(lead)
    op = stablehlo.ReduceWindowOp(
        [_like(x, lead + window.output(space))],
        [x],
        [scalar_like(x, initial)],
        ones + window.size,
        window_strides=ones + window.stride,
        window_dilations=ones + window.dilation,
        padding=_padding(((0, 0),) * len(lead) + window.padding),
    )
    _fill(op.body, [_like(x, ())] * 2, combine)
    return op.result


def _padding(amounts: Sequence[tuple[int, int]]) -> Any:
    return ir.DenseElementsAttr.get(np.array(amounts, np.int64))


# Products


def _highest() -> Any:
    """Anything less lets a GPU round float32 operands to TF32."""
    return ir.ArrayAttr.get([stablehlo.PrecisionAttr.get("HIGHEST")] * 2)


def dot(a: Value, b: Value, contracted: tuple[Axes, Axes], paired: tuple[Axes, Axes]) -> Value:
    shape = sizes(shape_of(a), paired[0])
    for side, own in enumerate((shape_of(a), shape_of(b))):
        shape += sizes(own, other_axes(len(own), contracted[side] + paired[side]))
    numbers = stablehlo.DotDimensionNumbers.get(*map(list, (*paired, *contracted)))
    return stablehlo.dot_general(_like(a, shape), a, b, numbers, precision_config=_highest())


def convolution(
    x: Value,
    kernel: Value,
    layouts: tuple[Axes, Axes, Axes],
    window: Window,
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
    return stablehlo.convolution(
        _like(x, tuple(result[outer.index(axis)] for axis in range(len(outer)))),
        x,
        kernel,
        numbers,
        feature_groups,
        batch_groups,
        window_strides=window.stride,
        padding=_padding(window.padding),
        lhs_dilation=spread,
        rhs_dilation=window.dilation,
        precision_config=_highest(),
    )
