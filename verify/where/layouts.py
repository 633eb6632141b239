"""Recognise a value of the graph among a module's arrays, in whatever order their axes are."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from ...graph.types import Axes, Shape, inverse, sizes
from ...semantics.arrays import Array
from .trace import Held

_SAMPLES = 64
_MOST_AXES = 5
"""Of more axes than this, not every order is tried."""


@dataclass(frozen=True)
class Layout:
    """The array's cells are those of `shape`, with the axes that are longer than 1 in `order`."""

    shape: Shape
    order: Axes
    rows: range
    """Which part of the first axis is being judged."""

    def __call__(self, array: Array) -> Array:
        arranged = array.reshape(sizes(self.shape, self.order)).transpose(inverse(self.order))
        return arranged.reshape(self.shape)[self.rows.start : self.rows.stop]


@dataclass(frozen=True)
class Match:
    held: Held
    layout: Callable[[Array], Array]
    """From the module's form to the one in which the denotation holds it."""

    @property
    def value(self) -> Array:
        return self.layout(self.held.array)


def distance(actual: Array, expected: Array) -> float:
    """The root mean square of the difference, relative to that of what was expected."""
    return float(_distances(actual.reshape(1, -1), expected.ravel())[0])


def _distances(actual: Array, expected: Array) -> Array:
    """For each row. A cell that is not finite in just one of the two is off by the largest."""
    finite = np.where(np.isfinite(expected), expected, 0).astype(float, copy=False)
    scale = np.abs(finite).max() or 1.0
    with np.errstate(all="ignore"):
        gap = (actual.astype(float) - expected) / scale
        if not np.isfinite(gap).all():
            alike = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
            gap = np.where(alike, 0, np.where(np.isfinite(gap), gap, 1))
        return np.linalg.norm(gap, axis=-1) / (np.linalg.norm(finite / scale) or 1.0)


class Search:
    """For the arrays that hold `expected`, which is these rows of an array of this shape."""

    def __init__(self, expected: Array, shape: Shape, rows: range, rng: np.random.Generator):
        self._shape, self._rows = shape, rows
        axes = tuple(axis for axis, size in enumerate(shape) if size > 1)
        channels_last = tuple(sorted(axes, key=lambda axis: axis == 1))
        self._usual = [axes, channels_last]
        self._orders = list(permutations(axes)) if len(axes) <= _MOST_AXES else self._usual
        # Half of the samples aren't zero, since a cotangent may be almost all zeros.
        drawn = rng.integers(expected.size, size=_SAMPLES * 64)
        cells = np.concatenate([drawn[:_SAMPLES], drawn[expected.flat[drawn] != 0][-_SAMPLES:]])
        self._samples = expected.flat[cells]
        place: Array = np.array(np.unravel_index(cells, expected.shape))
        place[0] += rows.start
        self._cells = np.array(
            [
                np.ravel_multi_index([place[x] for x in order], sizes(shape, order))
                if order
                else np.zeros_like(cells)
                for order in self._orders
            ]
        )

    def nearest(self, candidates: Iterable[Held], within: float) -> list[tuple[float, Match]]:
        """Each in its best layout, by its distance on a few cells: the nearest first."""
        found: list[tuple[float, Match]] = []
        for held in candidates:
            distances = _distances(held.array.take(self._cells), self._samples)
            if distances[best := int(distances.argmin())] < within:
                found.append((float(distances[best]), self._match(held, self._orders[best])))
        return sorted(found, key=lambda pair: pair[0])

    def guesses(self, held: Held, habit: Axes | None) -> list[Match]:
        """The layouts to try on an array whose values give no hint: those that its shape allows."""
        likely = [x for x in (habit, *self._usual) if x is not None and x in self._orders]
        shape = tuple(size for size in held.array.shape if size > 1)
        fitting = [x for x in likely + self._orders if sizes(self._shape, x) == shape]
        return [self._match(held, order) for order in dict.fromkeys(fitting or likely)][:4]

    def _match(self, held: Held, order: Axes) -> Match:
        return Match(held, Layout(self._shape, order, self._rows))
