"""Ops that only move cells: reshaping, slicing, joining and padding."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from .. import terms as t
from ..constants import as_tensor, scalar
from ..terms import require
from ..values import (
    MIXES,
    Known,
    Tensor,
    Value,
    common_place,
    example_shape,
    expanded,
    one_example,
    reshaped,
    transposed,
)
from .elementwise import combine
from .folding import CELLS
from .site import Site, rule


@rule("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def reshape(at: Site) -> Value:
    return reshaped(at.value(0), at.shape)


@rule("Transpose")
def transpose(at: Site) -> Value:
    x = at.value(0)
    order = at.axes(at.get("perm", range(len(x.shape))[::-1]))
    require(len(order) == len(x.shape), "its `perm` leaves out an axis")
    return transposed(x, order)


@rule("Expand")
def expand(at: Site) -> Value:
    x = at.value(0)
    require(isinstance(x, Tensor) or prod(at.shape) <= CELLS, f"it makes over {CELLS:,} cells")
    return expanded(x, at.shape)


@rule("Tile")
def tile(at: Site) -> Value:
    x = at.value(0)
    for axis, times in enumerate(at.ints(1)):
        if times > 1:
            size = x.shape[axis]
            spaced = reshaped(x, t.resized(x.shape, axis, 1, size))
            copies = expanded(spaced, t.resized(x.shape, axis, times, size))
            x = reshaped(copies, t.resized(x.shape, axis, times * size))
    return x


@rule("DepthToSpace")
def depth_to_space(at: Site) -> Value:
    x, b = at.value(0), at["blocksize"]
    n, c, h, w = x.shape
    if _is_depth_first(at):
        y = transposed(reshaped(x, (n, b, b, c // b**2, h, w)), (0, 3, 4, 1, 5, 2))
    else:
        y = transposed(reshaped(x, (n, c // b**2, b, b, h, w)), (0, 1, 4, 2, 5, 3))
    return reshaped(y, at.shape)


@rule("SpaceToDepth")
def space_to_depth(at: Site) -> Value:
    x, b = at.value(0), at["blocksize"]
    n, c, h, w = x.shape
    order = (0, 3, 5, 1, 2, 4) if _is_depth_first(at) else (0, 1, 3, 5, 2, 4)
    return reshaped(transposed(reshaped(x, (n, c, h // b, b, w // b, b)), order), at.shape)


def _is_depth_first(at: Site) -> bool:
    require(at.get("mode", "DCR") in ("DCR", "CRD"), "its `mode` is neither DCR nor CRD")
    return at.get("mode", "DCR") == "DCR"


# Slicing and joining


def sliced(x: Value, cells: Mapping[int, range]) -> Value:
    cells = {axis: each for axis, each in cells.items() if each != range(x.shape[axis])}
    shape = tuple(len(cells.get(axis, range(n))) for axis, n in enumerate(x.shape))
    if 0 in shape:
        return Known(np.empty(shape, x.dtype))
    if isinstance(x, Known):
        chosen = [cells.get(axis, range(n)) for axis, n in enumerate(x.shape)]
        slices = (slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in chosen)
        return replace(x, array=x.array[*slices, ...])
    if x.batch and x.batch.axis in cells and x.batch.count > 1:
        # Whole runs of [count, inner] keep each example's share.
        each, count = cells[x.batch.axis], x.batch.count
        run = count * x.batch.inner
        require(each.step == 1 and each.start % run == each.stop % run == 0, MIXES)
        cells[x.batch.axis] = range(each.start // count, each.stop // count)
        term = t.subscript(x.term, cells)
        return Tensor(t.reshape(term, example_shape(shape, x.batch)), shape, x.batch)
    x = x.apart_from(cells)
    term = t.subscript(x.term, {x.axis(axis): each for axis, each in cells.items()})
    return Tensor(t.reshape(term, example_shape(shape, x.batch)), shape, x.batch)


@rule("Slice")
def slice_(at: Site) -> Value:
    x, starts, ends = at.value(0), at.ints(1), at.ints(2)
    axes, steps = at.axes(at.ints(3) or range(len(starts))), at.ints(4) or (1,) * len(starts)
    require(len(axes) == len(starts) == len(ends) == len(steps), "its lists differ in length")
    require(all(steps), "a step is 0")
    cells: dict[int, range] = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size, backward = x.shape[axis], step < 0
        reaches = end <= size or end >= 2**31 - 1  # any other would cut a larger batch short
        require(reaches or not (isinstance(x, Tensor) and x.holds_batch(axis)), MIXES)
        start, end = (n + size if n < 0 else n for n in (start, end))
        last = size - backward
        cells[axis] = range(min(max(start, 0), last), min(max(end, -backward), last), step)
    return sliced(x, cells)


@rule("Split")
def split(at: Site) -> list[Value]:
    x, axis = at.value(0), at.axis()
    size = x.shape[axis]
    share = -(-size // at.outputs)
    edges = [0, *accumulate(at.ints(1))] if at.optional(1) else [*range(0, size, share), size]
    fits = len(edges) == at.outputs + 1 and edges[-1] == size and edges == sorted(edges)
    require(fits, f"its parts don't make up an axis of {size}")
    return [sliced(x, {axis: range(start, stop)}) for start, stop in pairwise(edges)]


@rule("Concat")
def concat(at: Site) -> Value:
    axis = at.axis()
    parts = [x for x in at.values if x.shape[axis]]
    return _joined(parts, axis)


def _joined(parts: Sequence[Value], axis: int) -> Value:
    shape = t.resized(parts[0].shape, axis, sum(x.shape[axis] for x in parts))
    folded = [x.batch for x in parts if isinstance(x, Tensor) and x.batch and x.holds_batch(axis)]
    if folded:  # as when two images go through one tower: the parts join outside the batch
        run = folded[0].count * folded[0].inner
        require(all(x.shape[axis] % run == 0 for x in parts), MIXES)
        runs = [reshaped(x, t.resized(x.shape, axis, x.shape[axis] // run, run)) for x in parts]
        require(not any(isinstance(x, Tensor) and x.holds_batch(axis) for x in runs), MIXES)
        return reshaped(_joined(runs, axis), shape)
    axes = [None if each == axis else each for each in range(len(shape))]
    batch = common_place(parts, [axes] * len(parts), shape)
    terms = [as_tensor(one_example(x, axes, shape, batch)).term for x in parts]
    hidden = bool(batch and batch.alone(shape) and batch.axis < axis)
    return Tensor(t.concat(terms, axis - hidden), shape, batch)


# Padding and masking


@rule("Pad")
def pad(at: Site) -> Value:
    x, pads, mode = at.tensor(0), at.ints(1), at["mode"]
    axes = at.axes(at.ints(3) or range(len(x.shape)))
    require(len(pads) == 2 * len(axes), "its `pads` are not two for each axis")
    require(mode in ("constant", "reflect", "edge", "wrap"), "its `mode` is unknown")
    widths = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    widths = {axis: pair for axis, pair in widths.items() if any(pair)}
    require(min(pads, default=0) >= 0 or mode == "constant", f"it crops in the mode {mode}")
    crop = {a: range(max(-lo, 0), x.shape[a] + min(hi, 0)) for a, (lo, hi) in widths.items()}
    x = as_tensor(sliced(x.apart_from(widths), crop))
    widths = {x.axis(axis): (max(lo, 0), max(hi, 0)) for axis, (lo, hi) in widths.items()}
    term = x.term
    if mode != "constant":
        for axis, pair in widths.items():
            require(sum(pair) <= CELLS, f"it makes over {CELLS:,} cells")
            term = t.pick(term, np.pad(np.arange(term.shape[axis]), pair, mode).tolist(), axis)
    elif any(map(any, widths.values())):
        value = t.real(t.number(scalar(at.known(2).array) if at.optional(2) else 0))
        pairs = tuple(widths.get(axis, (0, 0)) for axis in range(min(widths), term.rank))
        shape = example_shape(at.shape, x.batch)
        padded = t.call("pad", term, shape, widths=pairs, value=value.settings["value"])
        padded = replace(padded, bounds=t.hull(term, value))
        term = t.truth(padded) if term.kind == "bool" else padded
    return Tensor(term, at.shape, x.batch)


@rule("Trilu")
def trilu(at: Site) -> Value:
    x, (k, *more) = at.tensor(0), at.ints(1) or (0,)
    require(not more, "its `k` is not one number")
    rows, columns = x.shape[-2:]
    require(rows * columns <= CELLS, f"it makes over {CELLS:,} cells")
    offsets = np.arange(columns) - np.arange(rows)[:, None]
    kept = Known(offsets >= k if at["upper"] else offsets <= k)
    return combine("where", kept, x, False if x.term.kind == "bool" else 0)
