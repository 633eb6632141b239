"""Gathering: embeddings, and cells at constant positions."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from .. import terms as t
from ..constants import as_tensor, without_repeats
from ..terms import Term, require
from ..values import (
    MIXES,
    Known,
    Place,
    Tensor,
    Value,
    common_place,
    example_shape,
    examples,
    locate,
    one_example,
    reshaped,
)
from .folding import CELLS, fold
from .site import Site, rule


@dataclass
class Bound(Exception):
    """An input indexes a table of this size, so the translation starts again with that type."""

    input: str
    size: int


@rule("Gather")
def gather(at: Site) -> Value:
    table, indices, axis = at.value(0), at.value(1), at.axis()
    if isinstance(indices, Tensor):
        return _lookup(table, indices, axis, at)
    x, size = as_tensor(table), table.shape[axis]
    if x.holds_batch(axis):
        return rearrange(at)
    given = indices.array.astype(np.int64).ravel()
    require(((-size <= given) & (given < size)).all(), f"an index lies outside an axis of {size}")
    x = x.apart_from([axis])
    if not indices.shape:
        term = t.subscript(x.term, {x.axis(axis): int(given[0])})
        batch = x.batch and replace(x.batch, axis=x.batch.axis - (axis < x.batch.axis))
        return Tensor(term, at.shape, batch)
    term = t.pick(x.term, (given % size).tolist(), x.axis(axis))
    return reshaped(Tensor(term, t.resized(x.shape, axis, given.size), x.batch), at.shape)


def _lookup(table: Value, indices: Tensor, axis: int, at: Site) -> Value:
    rank, shape = len(indices.shape), at.shape
    of_table = [*range(axis), None, *range(axis + rank, len(shape))]
    of_indices = range(axis, axis + rank)
    batch = common_place([table, indices], [of_table, of_indices], shape)
    rows = as_tensor(one_example(table, of_table, shape, batch)).term
    index = _as_index(as_tensor(one_example(indices, of_indices, shape, batch)).term, table, axis)
    axis -= bool(batch and batch.alone(shape) and batch.axis < axis)
    share = t.resized(rows.shape, axis, *index.shape)
    if (
        rows.op == "param"
        and (rows.rank, axis) == (2, 0)
        and index.bounds == (0, rows.shape[0] - 1)
    ):
        embedding = Term("embedding", (index,), share, settings={"d": rows.shape[1]})
        return Tensor(t.layer(embedding, rows.name, weight=rows.weights[""]), shape, batch)
    return Tensor(
        Term("take", (rows, index), share, rows.kind, rows.bounds, {"axis": axis}), shape, batch
    )


def _as_index(x: Term, table: Value, axis: int) -> Term:
    size, source = table.shape[axis], x
    while source.kind == "index" and len(source.operands) == 1 and source.op != "argmax":
        source = source.operands[0]
    low, high = x.bounds or (-1, size)
    if source.op == "input" and (high >= size or source.settings.get("is_mask")):
        raise Bound(source.name, size)
    require(low >= 0 and high < size, f"its indices can't be shown to lie from 0 to {size - 1}")
    if x.kind == "index":
        return x
    # The language has no arithmetic on indices, so a computed one is found among all of them.
    every = Term("arange", (), (size,), "index", (0, size - 1), {"n": size})
    column = t.reshape(x, (*x.shape, 1))
    found = t.real(t.elementwise("==", column, t.along(every, x.rank, x.rank + 1)))
    return Term("argmax", (found,), x.shape, "index", (0, size - 1), {"axis": -1})


@rule("GatherElements")
def gather_elements(at: Site) -> Value:
    indices, axis = at.value(1), at.axis()
    if isinstance(indices, Known):
        return rearrange(at)
    table = at.known(0)
    row = without_repeats(table.array, [each != axis for each in range(len(table.shape))])
    require(row.size == table.shape[axis], "its `indices` must be a constant, or its rows alike")
    return _lookup(replace(table, array=row.ravel()), indices, 0, at)


@rule("GatherND")
def rearrange(at: Site) -> Value:
    """Gather the cells' numbers, and see whether every example reads its own in the same way."""
    x, indices = at.tensor(0), at.known(1)
    require(prod(x.shape) <= CELLS, f"it reads over {CELLS:,} cells")
    count, size = x.batch.count if x.batch else 1, prod(x.term.shape)
    stride = x.batch.inner * prod(x.shape[x.batch.axis + 1 :]) if x.batch else size
    numbers = np.arange(count * size).reshape(count, -1, stride).swapaxes(0, 1).reshape(x.shape)
    read = fold(replace(at, inputs=[Known(numbers), indices], dtype=numbers.dtype)).array
    batch = Place(0, 1) if x.batch and read.shape[:1] == (1,) else None
    if count > 1:
        require((read >= size).any() and read.flat[0] < size, MIXES)
        batch = locate(read.shape, count, int(np.argmax(read.ravel() >= size)))
    first, *others = examples(read, batch) if batch else [read]
    alike = all((other == first + i * size).all() for i, other in enumerate(others, 1))
    require(alike and first.max() < size, MIXES)
    core = without_repeats(np.asarray(first), [True] * first.ndim)
    term = t.reshape(t.pick(t.reshape(x.term, (size,)), core.ravel().tolist(), 0), core.shape)
    return Tensor(t.broadcast(term, example_shape(read.shape, batch)), read.shape, batch)
