"""Ops that combine cells."""

from collections.abc import Callable, Sequence

from ...graph.types import Axes, other_axes, sizes
from ...graph.window import Window
from .arrays import elementwise
from .bindings import stablehlo
from .values import Value, fill, like, pairs, scalar_like, shape_of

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
    op = stablehlo.ReduceOp([like(x, kept) for x in inputs], inputs, scalars, sorted(axes))
    fill(op.body, [x.type for x in scalars] * 2, combine)
    return list(op.results)


def reduce_window(x: Value, initial: float, window: Window, combine: Combine) -> Value:
    """The window slides over the last axes of `x`."""
    lead, space = shape_of(x)[: -window.rank], shape_of(x)[-window.rank :]
    ones = (1,) * len(lead)
    op = stablehlo.ReduceWindowOp(
        [like(x, lead + window.output(space))],
        [x],
        [scalar_like(x, initial)],
        ones + window.size,
        window_strides=ones + window.stride,
        window_dilations=ones + window.dilation,
        padding=pairs(((0, 0),) * len(lead) + window.padding),
    )
    fill(op.body, [like(x, ())] * 2, combine)
    return op.result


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
    fill(op.update_computation, [like(table, ())] * 2, add_terms)
    return op.result
