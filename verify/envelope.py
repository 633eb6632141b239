"""The rounding envelope: how far rounding alone moves each result of a graph.

The denotation runs beside a few noisy copies of itself, in which every node's result is disturbed
as the rounding model says. The copies keep the denotation's decisions, so the envelope holds no
jump; the decisions that are too close to call are listed instead.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, islice

import numpy as np

from ..graph.cost import is_product
from ..graph.graph import Graph, sums_examples
from ..graph.node import Node
from ..graph.primitives import Binary, Constant, Dot
from ..graph.types import REAL
from ..semantics.arrays import Array
from ..semantics.evaluate import Arguments, batch_of
from .decisions import OpenDecision, is_decision, open_decisions
from .rounding import ONE_ROUNDING, K, Noise, Precision, is_sum, spread, squares
from .tiles import Lanes, Tile, first, in_tiles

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
    noisy = _Noisy(graph, batch_of(graph, arguments), precision, rng, watch)
    results = in_tiles(graph, arguments, noisy.step, noisy.rounded)
    rows, cells = zip(
        *(_envelopes(x, copies, noisy.unit, precision) for x, *copies in results), strict=True
    )
    undecided = sorted(chain(*noisy.open.values()), key=lambda decision: decision.margin)
    return Reference(first(results), list(rows), list(cells), undecided)


class _Noisy:
    """Evaluates each node in the denotation, which is the first lane, and in the noisy copies."""

    def __init__(
        self,
        graph: Graph,
        batch: int,
        precision: Precision,
        rng: np.random.Generator,
        watch: Watcher | None,
    ) -> None:
        self.unit = max(precision.unit, _FINEST)
        self.open: dict[Node, list[OpenDecision]] = {}
        self._batch, self._precision, self._watch = batch, precision, watch
        all_real = all(result.node.type.kind == REAL for result in graph.results)
        self._crowd = _CROWD if precision.products and all_real else None
        self._crowded: set[Node] = set()
        # For a node's result and a product's operands, in each copy. Every tile has the same.
        keys = rng.integers(-(2**31), 2**31, (len(graph.nodes), 3, _COPIES, 2), np.int32)
        self._keys = dict(zip(graph.nodes, keys, strict=True))

    def step(self, node: Node, operands: list[Lanes], tile: Tile) -> Lanes:
        """A sum over the batch is left to be `rounded` when it is complete."""
        exact, *noisy = lanes = [[x[lane] for x in operands] for lane in range(1 + _COPIES)]
        value, (keys, *operand_keys) = tile.value(node, exact), self._keys[node]
        if self._watch:
            self._watch(node, exact)
        if is_decision(node):
            if self._holds_still(node, value, lanes, tile):
                return [value] * len(lanes)
            return [value, *(tile.value(node, x) for x in noisy)]
        if node.type.kind != REAL and all(x[1] is x[0] for x in operands):
            return [value] * len(lanes)
        if isinstance(node.op, Constant):
            return [value, *(tile.value(x(), []) for x in _moved(node.op, self.unit, keys))]
        if coarse := self._coarse(node):
            pairs = zip(operands, operand_keys, strict=True)
            moved = [Noise(x, np.abs(x), coarse).added(xs, key) for (x, *xs), key in pairs]
            noisy = zip(*moved, strict=True)
        if node.op == Binary("power"):  # a negative number has only whole powers
            noisy = [
                [np.where(exact[1] < 2, x, _to_square(x, exact[0])), np.where(x < 0, exact[1], y)]
                for x, y in noisy
            ]
        multiplies = node.op == Binary("multiply") or isinstance(node.op, Dot)
        if multiplies and node.operands[0] is node.operands[1]:
            noisy = [[_to_square(x, exact[0])] * 2 for x, _ in noisy]
        values = [value, *(tile.value(node, x) if x else value for x in noisy)]
        if is_sum(node):
            values.append(squares(node, exact, self._batch))
        return values if sums_examples(node) else self.rounded(node, values)

    def rounded(self, node: Node, lanes: Lanes) -> Lanes:
        """With the node's own rounding. A sum has its `squares` in one further lane."""
        value, *copies = lanes
        squared = copies.pop() if is_sum(node) else None
        if (size := spread(node, value, squared, self._batch)) is None:
            return lanes
        if coarse := self._coarse(node):
            size = np.hypot(size, coarse / self.unit * value)
        noise = Noise(value, size, self.unit)
        return [value, *_in_range(noise.added(copies, self._keys[node][0]), value, self._precision)]

    def _coarse(self, node: Node) -> float:
        return ONE_ROUNDING * self._precision.products * is_product(node)

    def _holds_still(self, node: Node, value: Array, lanes: list[list[Array]], tile: Tile) -> bool:
        """Whether the copies keep the denotation's decisions, whose open ones are then listed."""
        if node not in self._crowded:
            gain, listed = self.unit / self._precision.unit, self.open.get(node, [])
            found = open_decisions(node, value, lanes, gain, tile.cells(node).start)
            listed = list(islice(chain(listed, found), self._crowd))
            if len(listed) == self._crowd:
                self._crowded.add(node)
            else:
                self.open[node] = listed
        return node not in self._crowded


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


def _to_square(copy: Array, value: Array) -> Array:
    """Where a value is all noise δ, a device may have K·δ, whose square is K times (√K·δ)²."""
    return np.where(np.abs(copy - value) > np.abs(value), K**0.5 * copy, copy)


def _moved(constant: Constant, unit: float, keys: Array) -> list[Constant]:
    """Whole numbers stay whole, since a power of a negative number depends on it."""
    values = np.array(constant.values)
    size = np.where(values == np.round(values), 0, ONE_ROUNDING * np.abs(values))
    copies = Noise(values, size, unit).added([values] * _COPIES, keys)
    return [replace(constant, values=tuple(x.tolist())) for x in copies]


def _in_range(copies: list[Array], value: Array, precision: Precision) -> list[Array]:
    """Flush what is too small for the precision to zero, and what is too large to infinity."""

    def flushed(x: Array) -> Array:
        size = np.abs(x)
        return np.where(size < precision.tiny, 0, np.where(size > precision.huge, x * np.inf, x))

    size = np.abs(value)
    if size.max() > precision.huge or ((size < precision.tiny) & (size > 0)).any():
        return [flushed(x) for x in copies]
    return copies
