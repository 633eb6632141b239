"""The values of a model's graph, and where the batch lies in each.

An ONNX tensor holds the whole batch and a term holds one example. Exporters move the batch about
and fold it into other axes, so each tensor records its place, and an op that would reach from one
example into another is refused. A batch of one can't be mixed up: its place only says which axis
of size 1 the term leaves out.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, TypeAlias

import numpy as np

from ...graph.types import Axes, Shape
from ...semantics.arrays import Array
from . import terms as t
from .terms import Term, require

MIXES = "it mixes the examples of the batch"


@dataclass(frozen=True)
class Place:
    """Seen as [outer, count, inner], this axis has the examples in the middle."""

    axis: int
    count: int
    inner: int = 1

    def alone(self, shape: Shape) -> bool:
        return shape[self.axis] == self.count


@dataclass(frozen=True)
class Known:
    """A value that the inputs' cells don't affect: a weight, a shape or any other constant."""

    array: Array
    name: str = ""
    learned: bool = False
    """Whether it comes from an initializer, rather than from a node."""

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype


@dataclass(frozen=True)
class Tensor:
    term: Term
    shape: Shape
    """ONNX's, with the batch."""
    batch: Place | None
    """None if the term is the whole tensor."""
    dtype: np.dtype[Any] = np.dtype(np.float32)  # noqa: RUF009  # a dtype never changes

    def __post_init__(self) -> None:
        assert self.term.shape == example_shape(self.shape, self.batch)

    def mapped(self, term: Term) -> Tensor:
        return replace(self, term=term)

    def axis(self, axis: int) -> int:
        """The term's number for one of the tensor's axes."""
        return axis - bool(self.batch and self.batch.alone(self.shape) and self.batch.axis < axis)

    def apart_from(self, axes: Iterable[int]) -> Tensor:
        """The same tensor, fit for an op that works across these axes."""
        if not self.batch or self.batch.axis not in axes:
            return self
        require(self.batch.count == 1, MIXES)
        return replace(self, term=t.reshape(self.term, self.shape), batch=None)

    def holds_batch(self, axis: int) -> bool:
        """Whether several examples lie along this axis."""
        return bool(self.batch and self.batch.axis == axis and self.batch.count > 1)


Value: TypeAlias = Known | Tensor


def example_shape(shape: Shape, batch: Place | None) -> Shape:
    if not batch:
        return shape
    share = () if batch.alone(shape) else (shape[batch.axis] // batch.count,)
    return t.resized(shape, batch.axis, *share)


def examples(array: Array, batch: Place) -> Array:
    """The examples' parts of an array, along a new first axis."""
    require(array.size, "a tensor can't be empty")
    apart = array.reshape(t.resized(array.shape, batch.axis, -1, batch.count, batch.inner))
    share = example_shape(array.shape, batch)
    return np.moveaxis(apart, batch.axis + 1, 0).reshape(batch.count, *share)


def locate(shape: Shape, count: int, stride: int) -> Place | None:
    """The place of a batch whose examples lie `stride` cells apart, in row-major order."""
    places = [
        Place(axis, count, stride // after)
        for axis, after in enumerate(prod(shape[axis + 1 :]) for axis in range(len(shape)))
        if stride % after == 0 and shape[axis] * after % (count * stride) == 0
    ]
    require(places or count == 1, MIXES)
    return min(places, key=lambda place: not place.alone(shape), default=None)


# Several operands. `axes[a]` is the axis of the result that an operand's axis `a` becomes.


def common_place(
    operands: Sequence[Value], axes: Sequence[Sequence[int | None]], shape: Shape
) -> Place | None:
    """Where the batch lies in a result of this shape."""
    found: list[tuple[Place | None, int]] = []
    for x, becomes in zip(operands, axes, strict=True):
        if isinstance(x, Tensor) and x.batch:
            axis = becomes[x.batch.axis]
            fits = axis is not None and shape[axis] == x.shape[x.batch.axis]
            found.append((replace(x.batch, axis=axis) if fits else None, x.batch.count))
    if several := {place for place, count in found if count > 1}:
        require(len(several) == 1 and None not in several, MIXES)
        return several.pop()
    return next((place for place, _ in found if place), None)


def one_example(x: Value, axes: Sequence[int | None], shape: Shape, batch: Place | None) -> Value:
    """What one example of the result reads of an operand, as a value with no batch."""
    share = x.shape
    if batch and batch.axis in axes:
        own = replace(batch, axis=axes.index(batch.axis))
        if x.shape[own.axis] == 1:
            share = t.resized(x.shape, own.axis) if batch.alone(shape) else x.shape
        elif isinstance(x, Known):
            first, *others = examples(x.array, own)
            same = all(np.array_equal(first, other, equal_nan=True) for other in others)
            require(same, "a constant differs between the examples of the batch")
            return replace(x, array=np.asarray(first))
        else:
            require(x.batch == own or batch.count == 1, MIXES)
            share = example_shape(x.shape, own)
    if isinstance(x, Known):
        return replace(x, array=x.array.reshape(share))
    return Tensor(t.reshape(x.term, share), share, None)


# Rearranging


def reshaped(x: Value, shape: Shape) -> Value:
    require(prod(shape) == prod(x.shape), f"{list(x.shape)} doesn't fill {list(shape)}")
    if isinstance(x, Known):
        return replace(x, array=x.array.reshape(shape))
    batch = x.batch
    if batch and shape != x.shape:
        batch = locate(shape, batch.count, batch.inner * prod(x.shape[batch.axis + 1 :]))
    return Tensor(t.reshape(x.term, example_shape(shape, batch)), shape, batch)


def widened(x: Value, rank: int) -> Value:
    """With leading axes of size 1, as broadcasting gives it."""
    extra = rank - len(x.shape)
    if isinstance(x, Known) or not x.batch:
        return reshaped(x, (1,) * extra + x.shape)
    term = t.reshape(x.term, (1,) * extra + x.term.shape)
    return Tensor(term, (1,) * extra + x.shape, replace(x.batch, axis=x.batch.axis + extra))


def transposed(x: Value, axes: Axes) -> Value:
    if isinstance(x, Known):
        return replace(x, array=x.array.transpose(axes))
    hidden = x.batch.axis if x.batch and x.batch.alone(x.shape) else None
    term = t.transpose(x.term, tuple(x.axis(axis) for axis in axes if axis != hidden))
    batch = x.batch and replace(x.batch, axis=axes.index(x.batch.axis))
    return Tensor(term, tuple(x.shape[axis] for axis in axes), batch)


def expanded(x: Value, shape: Shape) -> Value:
    x = widened(x, len(shape))
    if isinstance(x, Known):
        return replace(x, array=np.broadcast_to(x.array, shape))
    x = x.apart_from(axis for axis, n in enumerate(shape) if n != x.shape[axis])
    return Tensor(t.broadcast(x.term, example_shape(shape, x.batch)), shape, x.batch)
