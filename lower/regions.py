"""Which cells of its operands a band of a node reads, and how to compute that band alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import lcm, prod

from ..graph import primitives as p
from ..graph.node import Node
from ..graph.types import Shape, other_axes
from .arrange import ELEMENTWISE, spliced
from .primitives import CarelessMaximum, ChannelsLast, Fence, Stored


@dataclass(frozen=True)
class Band:
    """The cells from `start` to `stop` along one axis. `None` stands for a whole value."""

    axis: int
    start: int
    stop: int

    def along(self, axis: int) -> "Band":
        return Band(axis, self.start, self.stop)

    def shape_in(self, shape: Shape) -> Shape:
        return spliced(shape, self.axis, self.stop - self.start)


@dataclass(frozen=True)
class Recipe:
    """`build`, on these bands of a node's operands, gives this band of the node."""

    band: Band | None
    operands: Sequence[Band | None]
    build: Callable[..., Node]


def hull(a: Band | None, b: Band | None) -> Band | None:
    if a and b and a.axis == b.axis:
        return Band(a.axis, min(a.start, b.start), max(a.stop, b.stop))
    return None


def recipe(node: Node, band: Band | None) -> Recipe:
    """For at least the band: for all of the node, where no less will do."""
    return (band and _partial(node, band)) or Recipe(None, [None] * len(node.operands), node.op)


def _partial(node: Node, band: Band) -> Recipe | None:
    axis, start, stop = band.axis, band.start, band.stop
    match op := node.op:
        case _ if isinstance(op, ELEMENTWISE | Fence | Stored | p.Replicate):
            return Recipe(band, [band] * len(node.operands), op)
        case p.Concat() if op.axis != axis:
            return Recipe(band, [band] * len(node.operands), op)
        case p.Constant(values=(_,)):
            return Recipe(band, [], replace(op, shape=band.shape_in(op.shape)))
        case p.Broadcast(shape, axes):
            read = band.along(axes.index(axis)) if axis in axes else None
            return Recipe(band, [read], p.Broadcast(band.shape_in(shape), axes))
        case p.Transpose(permutation):
            return Recipe(band, [band.along(permutation[axis])], op)
        case p.Reduce(_, axes) | CarelessMaximum(axes):
            return Recipe(band, [band.along(other_axes(node.operands[0].rank, axes)[axis])], op)
        case p.Reshape():
            return _reshaped(node.operands[0].shape, node.shape, band)
        case p.Slice(first, last, step):
            by = step[axis]
            read = Band(axis, first[axis] + start * by, first[axis] + (stop - 1) * by + 1)
            return Recipe(band, [read], p.Slice(spliced(first, axis, 0), read.shape_in(last), step))
        case p.Pad(low, high, interior) if not interior[axis]:
            if found := _unpadded(node.operands[0], band, low[axis]):
                read, (before, after) = found
                edges = {"low": spliced(low, axis, before), "high": spliced(high, axis, after)}
                return Recipe(band, [read], replace(op, **edges))
        case ChannelsLast(p.Conv(window, groups)) if axis == 0:
            stride, reach, (low, _) = window.stride[0], window.reach[0], window.padding[0]
            rows = Band(0, start * stride, (stop - 1) * stride + reach)
            if found := _unpadded(node.operands[0], rows, low):
                window = replace(window, padding=(found[1], *window.padding[1:]))
                return Recipe(band, [found[0], None], ChannelsLast(p.Conv(window, groups)))
        case p.Dot():
            return _multiplied(op, node.operands, band)
        case _:
            pass
    return None


def _unpadded(x: Node, band: Band, low: int) -> tuple[Band, tuple[int, int]] | None:
    """The cells of x in a band of x padded, and the padding before and after them."""
    start, stop = band.start - low, band.stop - low
    inside = Band(band.axis, max(start, 0), min(stop, x.shape[band.axis]))
    edges = inside.start - start, stop - inside.stop
    return (inside, edges) if inside.start < inside.stop else None


def _reshaped(source: Shape, shape: Shape, band: Band) -> Recipe | None:
    """Along the axis of `source` that begins where the band's does, in whole cells of both."""
    before = prod(shape[: band.axis])
    axes = [axis for axis in range(len(source)) if prod(source[:axis]) == before]
    if not axes:
        return None
    ours, theirs = prod(shape[band.axis + 1 :]), prod(source[axes[-1] + 1 :])
    unit = lcm(ours, theirs)
    first, last = band.start * ours // unit * unit, -(-band.stop * ours // unit) * unit
    wider = Band(band.axis, first // ours, last // ours)
    read = Band(axes[-1], first // theirs, last // theirs)
    return Recipe(wider, [read], p.Reshape(wider.shape_in(shape)))


def _multiplied(dot: p.Dot, operands: Sequence[Node], band: Band) -> Recipe | None:
    """Never along an axis of shared weights, whose band would be copied in every run."""
    a, b = operands
    sources: list[tuple[int | None, int | None]] = [*zip(*dot.paired, strict=True)]
    sources += [(axis, None) for axis in dot.free(0, a.rank)]
    sources += [(None, axis) for axis in dot.free(1, b.rank)]
    reads = [None if axis is None else band.along(axis) for axis in sources[band.axis]]
    if any(read and not x.type.per_example for read, x in zip(reads, operands, strict=True)):
        return None
    return Recipe(band, reads, dot)
