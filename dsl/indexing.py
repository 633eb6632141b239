"""Subscripts of lists and tensors."""

from collections.abc import Sequence
from types import EllipsisType

from ..graph import build as b
from ..graph import primitives as p
from ..graph.node import Node
from ..graph.types import Index
from .diagnostics import Mistake, counted
from .values import Value, as_int, as_ints, describe, is_int, show

Selector = Value | slice | EllipsisType


def subscript(owner: Value, selectors: Sequence[Selector]) -> Value:
    if isinstance(owner, Node):
        return _of_tensor(owner, selectors)
    if not isinstance(owner, tuple):
        raise Mistake(f"{describe(owner)} has no elements to select")
    selector = selectors[0]
    if len(selectors) > 1 or isinstance(selector, EllipsisType):
        raise Mistake("a list takes one index or slice", "write `rows[i][j]`")
    if isinstance(selector, slice):
        return owner[selector]
    return owner[_position(as_int(selector, "a list's index"), len(owner), show(owner))]


def take(x: Node, indices: Value, axis: int) -> Node:
    """Replace an axis of `x` with the axes of `indices`: a tensor, or a list of ints."""
    size = x.shape[axis]
    if isinstance(indices, tuple):
        where = f"axis {axis} of {show(x)}"
        positions = tuple(float(_position(i, size, where)) for i in as_ints(indices, "the indices"))
        if not positions:
            raise Mistake("a tensor can't be empty, and so neither can its list of indices")
        indices = p.Constant(positions, (len(positions),), Index(size))()
    if not isinstance(indices, Node) or not isinstance(indices.type.kind, Index):
        help = "an index is an int, a slice, a list of ints or an `index<n>` tensor"
        raise Mistake(f"can't index with {describe(indices)}", help)
    if indices.type.kind.size > size:
        help = f"an index into this axis can be bounded by {size} at most"
        raise Mistake(f"{show(indices)} may lie outside axis {axis} of {show(x)}", help)
    rows = p.Take()(b.transpose(x, (axis, *range(axis), *range(axis + 1, x.rank))), indices)
    new = indices.rank
    return b.transpose(rows, (*range(new, new + axis), *range(new), *range(new + axis, rows.rank)))


def _of_tensor(x: Node, selectors: Sequence[Selector]) -> Node:
    """As in numpy: an int drops its axis, `none` adds one, and `...` stands for the rest."""
    used = sum(selector is not None and selector is not ... for selector in selectors)
    if used > x.rank:
        help = "axes are one example's: the batch is not among them"
        raise Mistake(f"{counted(used, 'index', 'indices')} are too many for {describe(x)}", help)
    if sum(selector is ... for selector in selectors) > 1:
        raise Mistake("a subscript can have one `...`")
    written = list(selectors) if ... in selectors else [*selectors, ...]
    dots = written.index(...)
    written[dots : dots + 1] = [slice(None)] * (x.rank - used)

    ranges: list[range] = []
    shape: list[int] = []
    lookups: list[tuple[Value, int]] = []
    for selector in written:
        assert not isinstance(selector, EllipsisType)
        if selector is None:
            shape.append(1)
            continue
        size, where = x.shape[len(ranges)], f"axis {len(ranges)} of {show(x)}"
        if isinstance(selector, slice):
            ranges.append(_cells(selector, size, where))
        elif is_int(selector):
            start = _position(selector, size, where)
            ranges.append(range(start, start + 1))
            continue
        else:
            lookups.append((selector, len(shape)))
            ranges.append(range(size))
        shape.append(len(ranges[-1]))
    if len(lookups) > 1:
        raise Mistake("a subscript can have one list or tensor of indices", "write `x[i][:, j]`")
    result = b.reshape(_sliced(x, ranges), tuple(shape))
    return take(result, *lookups[0]) if lookups else result


def _sliced(x: Node, ranges: list[range]) -> Node:
    rising = [cells if cells.step > 0 else cells[::-1] for cells in ranges]
    if tuple(map(len, ranges)) != x.shape:
        bounds = [(cells[0], cells[-1] + 1, cells.step if cells[1:] else 1) for cells in rising]
        x = p.Slice(*zip(*bounds, strict=True))(x)
    falling = tuple(axis for axis, cells in enumerate(ranges) if cells.step < 0)
    return p.Reverse(falling)(x) if falling else x


def _cells(selector: slice, size: int, where: str) -> range:
    """Unlike numpy, this refuses a bound beyond the axis, which would silently give fewer cells."""
    for bound in (selector.start, selector.stop):
        if bound is not None and abs(bound) > size:
            raise Mistake(
                f"the slice reaches {bound}, outside {where}", "leave a bound out to reach the end"
            )
    cells = range(size)[selector]
    if not cells:
        raise Mistake(f"the slice takes nothing from {where}", "a tensor can't be empty")
    return cells


def _position(index: int, size: int, where: str) -> int:
    if not -size <= index < size:
        raise Mistake(f"index {index} is outside {where}", "indices count from 0, or back from -1")
    return index % size
