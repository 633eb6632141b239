"""Ops that work cell by cell, or move cells."""

from collections.abc import Sequence
from math import prod

import numpy as np

from ...graph.types import Axes, Shape, other_axes
from .bindings import chlo, stablehlo
from .values import (
    ANY,
    Value,
    element_of,
    index,
    like,
    measure,
    scalar_like,
    shape_of,
    size_of_any,
)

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


def round_to_own_precision(x: Value) -> Value:
    """The identity, as an op that XLA neither removes nor hands to a library."""
    limits = np.finfo(np.float64 if element_of(x) == "f64" else np.float32)
    return stablehlo.reduce_precision(x, limits.nexp, limits.nmant)


# Rearranging


def reshape(x: Value, shape: Shape) -> Value:
    if shape == shape_of(x):
        return x
    if ANY not in shape:
        return stablehlo.reshape(like(x, shape), x)
    before, after = (prod(n for n in each if n != ANY) for each in (shape_of(x), shape))
    size = size_of_any(x)
    if before != after:
        size = stablehlo.divide(stablehlo.multiply(size, index(before)), index(after))
    return stablehlo.dynamic_reshape(like(x, shape), x, measure(shape, size))


def as_matrix(x: Value) -> Value:
    *rows, columns = shape_of(x)
    return reshape(x, (ANY if ANY in rows else prod(rows), columns))


def transpose(x: Value, permutation: Axes) -> Value:
    if list(permutation) == sorted(permutation):
        return x
    return stablehlo.transpose(x, permutation)


def broadcast(x: Value, shape: Shape, axes: Axes) -> Value:
    if ANY in shape:
        kept = [i for i, axis in enumerate(axes) if shape_of(x)[i] == shape[axis]]
        return stablehlo.dynamic_broadcast_in_dim(
            like(x, shape),
            x,
            measure(shape),
            axes,
            known_expanding_dimensions=other_axes(len(axes), tuple(kept)),
            known_nonexpanding_dimensions=kept,
        )
    return stablehlo.broadcast_in_dim(like(x, shape), x, axes)


def reverse(x: Value, axes: Axes) -> Value:
    return stablehlo.reverse(x, axes)


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    return stablehlo.concatenate(list(parts), axis)


def pad(x: Value, value: float, low: Shape, high: Shape, interior: Shape) -> Value:
    return stablehlo.pad(x, scalar_like(x, value), low, high, interior)


def strided_slice(x: Value, start: Shape, stop: Shape, step: Shape) -> Value:
    if stop == shape_of(x) and not any(start) and all(by == 1 for by in step):
        return x
    if ANY in stop:  # that axis is taken whole
        ranges = zip(start, stop, step, strict=True)
        shape = tuple(ANY if end == ANY else len(range(at, end, by)) for at, end, by in ranges)
        return stablehlo.real_dynamic_slice(like(x, shape), x, *map(measure, (start, stop, step)))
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
