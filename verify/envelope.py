"""The rounding envelope: how far rounding alone moves each result of a graph.

The denotation runs beside a few noisy copies of itself, in which every node's result is disturbed
as the rounding model says. The copies keep the denotation's decisions, so the envelope holds no
jump; the decisions that are too close to call are listed instead.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice

import numpy as np

from ..graph.cost import is_product
from ..graph.graph import Graph
from ..graph.node import Node
from ..graph.primitives import Binary, Constant
from ..graph.types import REAL
from ..semantics.arrays import Array
from ..semantics.evaluate import Arguments, batch_of, interpret, value_of
from .decisions import OpenDecision, is_decision, open_decisions
from .rounding import ONE_ROUNDING, Noise, Precision, spread

_COPIES = 3
_FINEST = 2.0**-40
"""Float64 can't carry noise much finer than this, so finer noise is run larger and scaled back."""
_CROWD = 8
"""Under TF32 and bf16, so many open decisions in one node are noise like any other: there, each
copy decides for itself."""

Watcher = Callable[[Node, Sequence[Array]], None]
"""Sees each node with the denotation of its operands."""


@dataclass(frozen=True)
class Reference:
    """For each result, one row for each example, or a single row if the result is shared."""

    values: list[Array]
    envelopes: list[Array]
    """The largest error in the row, as the root mean square over the noisy runs."""
    cells: list[Array]
    """The same for each cell by itself."""
    open: list[OpenDecision]
    """The closest first."""


def reference(
    graph: Graph,
    arguments: Arguments,
    precision: Precision,
    rng: np.random.Generator,
    watch: Watcher | None = None,
) -> Reference:
    batch = batch_of(graph, arguments)
    unit = max(precision.unit, _FINEST)
    undecided: list[OpenDecision] = []
    all_real = all(result.node.type.kind == REAL for result in graph.results)
    crowd = _CROWD if precision.products and all_real else None

    def step(node: Node, operands: list[list[Array]]) -> list[Array]:
        exact, *noisy = lanes = [[x[lane] for x in operands] for lane in range(1 + _COPIES)]
        value = value_of(node, exact, arguments, batch)
        if watch:
            watch(node, exact)
        if is_decision(node):
            found = list(islice(open_decisions(node, value, lanes, unit / precision.unit), crowd))
            if len(found) == crowd:
                return [value, *(value_of(node, x, arguments, batch) for x in noisy)]
            undecided.extend(found)
            return [value] * len(lanes)
        if node.type.kind != REAL and all(x[1] is x[0] for x in operands):
            return [value] * len(lanes)
        if isinstance(node.op, Constant):
            constants = [replace(node.op, values=_rounded(node.op, unit, rng))() for _ in noisy]
            return [value, *(value_of(constant, [], arguments, batch) for constant in constants)]
        coarse = ONE_ROUNDING * precision.products * is_product(node)
        if coarse:
            noises = [_relative(x, coarse) for x in exact]
            noisy = [[x + n.draw(rng) for x, n in zip(xs, noises, strict=True)] for xs in noisy]
        if node.op == Binary("power"):  # a negative number has only whole powers
            noisy = [[base, np.where(base < 0, exact[1], power)] for base, power in noisy]
        copies = [value_of(node, x, arguments, batch) if x else value for x in noisy]
        if (size := spread(node, exact, value, batch)) is not None:
            size = np.hypot(unit * size, coarse * value) if coarse else unit * size
            noise = Noise(value, np.nan_to_num(size, copy=False, posinf=0))
            copies = _in_range([x + noise.draw(rng) for x in copies], value, precision)
        return [value, *copies]

    results = interpret(graph, step)
    rows, cells = zip(
        *(_envelopes(x, copies, unit, precision) for x, *copies in results), strict=True
    )
    undecided.sort(key=lambda decision: decision.margin)
    return Reference([lanes[0] for lanes in results], list(rows), list(cells), undecided)


def largest(array: Array) -> Array:
    """The largest magnitude in each row."""
    return np.abs(array).reshape(len(array), -1).max(axis=1)


def root_mean_square(arrays: Sequence[Array]) -> Array:
    """Cell by cell, and without squaring what would overflow."""
    top = reduce(np.maximum, map(np.abs, arrays))
    unit = np.where((top > 0) & (top < np.inf), top, 1)
    return unit * np.sqrt(np.mean([(x / unit) ** 2 for x in arrays], axis=0))


def _envelopes(
    value: Array, copies: list[Array], unit: float, precision: Precision
) -> tuple[Array, Array]:
    if value.dtype.kind != "f":
        return np.zeros(len(value)), np.zeros(value.shape)
    finite = np.isfinite(value)
    floor = ONE_ROUNDING * np.abs(np.where(finite, value, 0))
    with np.errstate(all="ignore"):
        moved = [np.where(finite, x - value, 0) / unit for x in copies]
        rows = np.maximum(root_mean_square([largest(x) for x in moved]), largest(floor))
        cells = np.maximum(root_mean_square(moved), floor)
    return precision.unit * rows + precision.tiny, precision.unit * cells


def _relative(value: Array, size: float) -> Noise:
    return Noise(value, np.nan_to_num(size * np.abs(value), copy=False, posinf=0))


def _rounded(constant: Constant, unit: float, rng: np.random.Generator) -> tuple[float, ...]:
    """Whole numbers stay whole, since a power of a negative number depends on it."""
    values = np.array(constant.values)
    size = np.where(values == np.round(values), 0, ONE_ROUNDING * unit * np.abs(values))
    return tuple((values + Noise(values, size).draw(rng)).tolist())


def _in_range(copies: list[Array], value: Array, precision: Precision) -> list[Array]:
    """Flush what is too small for the precision to zero, and what is too large to infinity."""

    def flushed(x: Array) -> Array:
        size = np.abs(x)
        return np.where(size < precision.tiny, 0, np.where(size > precision.huge, x * np.inf, x))

    size = np.abs(value)
    if size.max() > precision.huge or ((size < precision.tiny) & (size > 0)).any():
        return [flushed(x) for x in copies]
    return copies
