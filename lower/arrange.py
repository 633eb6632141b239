"""Shorthand that rewrites share, for moving cells along one or more axes."""

from collections.abc import Sequence

from ..graph import build as b
from ..graph import primitives as p
from ..graph.node import Node
from ..graph.types import Axes, Shape, inverse, sizes

ELEMENTWISE = p.Unary | p.Binary | p.Compare | p.Logic | p.Select | p.Convert


def permuted(x: Node, permutation: Axes) -> Node:
    """A transposition, absorbed where it can be by the node that made `x`."""
    if permutation == tuple(range(x.rank)):
        return x
    shape = sizes(x.shape, permutation)
    match x.op:
        case p.Transpose(first):
            return b.transpose(x.operands[0], sizes(first, permutation))
        case p.Constant(values=(value,), kind=kind):
            return b.constant(value, shape, kind)
        case p.Broadcast(_, axes):
            moved = sizes(inverse(permutation), axes)
            source = b.transpose(x.operands[0], inverse(ranks(moved)))
            return b.broadcast(source, shape, tuple(sorted(moved)))
        case p.Replicate():
            return x.op(permuted(x.operands[0], permutation))
        case _:
            return p.Transpose(permutation)(x)


def ranks(axes: Axes) -> Axes:
    """Renumber axes from 0, keeping their order: (3, 0, 2) gives (2, 0, 1)."""
    return inverse(inverse(axes))


def spliced(shape: Shape, axis: int, *new: int, count: int = 1) -> Shape:
    """`shape`, with `new` in place of `count` sizes from `axis` on."""
    return (*shape[:axis], *new, *shape[axis + count :])


def padded(x: Node, amounts: Sequence[tuple[int, int]], first: int = 0, value: float = 0) -> Node:
    """Pad the axes from `first` on by (low, high). A negative amount crops."""
    edges = [(0, 0)] * first + list(amounts) + [(0, 0)] * (x.rank - first - len(amounts))
    low, high = (tuple(max(n, 0) for n in side) for side in zip(*edges, strict=True))
    if any(low + high):
        x = p.Pad(low, high, (0,) * x.rank, value)(x)
    cells = [
        slice(max(-before, 0), size + min(after, 0), 1)
        for size, (before, after) in zip(x.shape, edges, strict=True)
    ]
    return sliced(x, cells)


def sliced(x: Node, cells: Sequence[slice], first: int = 0) -> Node:
    """Slice the axes from `first` on."""
    everywhere = [slice(None)] * first + list(cells) + [slice(None)] * (x.rank - first - len(cells))
    ranges = [each.indices(size) for each, size in zip(everywhere, x.shape, strict=True)]
    if ranges == [(0, size, 1) for size in x.shape]:
        return x
    start, stop, step = zip(*ranges, strict=True)
    return p.Slice(start, stop, step)(x)


def spread(x: Node, axis: int, by: int) -> Node:
    """Move the cells of an axis `by` apart, with zeros between."""
    none = (0,) * x.rank
    return x if by == 1 else p.Pad(none, none, spliced(none, axis, by - 1))(x)
