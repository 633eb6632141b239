"""Clamps such as ReLU: finding them, and moving their input by a bias that feeds it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from ..graph import primitives as p
from ..graph.build import filled_with
from ..graph.graph import Graph, Result
from ..graph.node import Node
from ..graph.types import REAL, Axes
from ..semantics.arrays import Array, shifted
from ..semantics.evaluate import batch_of, interpret
from .sweep import Sweep
from .tiles import tile_size, tiles

_NUDGE = 0.05
"""How far a channel may move to clear its kinks, in standard deviations of the layer."""
_NEAREST, _NEAREST_EACH = 1 << 17, 64
"""Among how many cells nearest a kink a layer seeks its gaps, and each channel at least. The widest
gap grows only with the logarithm of their number."""
_DEEP, _MOST_HELD = 12, 1 << 23
"""With more clamps than this, a batch is held whole while no value has more cells than that."""


def clamp_of(node: Node) -> tuple[Node, float] | None:
    """The per-example value and the constant threshold, if the node has a kink at one."""
    match node.op:
        case p.Binary("maximum" | "minimum") | p.Compare("lt" | "le" | "ge" | "gt"):
            for x, other in (node.operands, node.operands[::-1]):
                threshold = filled_with(other)
                if threshold is not None and x.type.per_example and x.type.kind == REAL:
                    return (x, threshold) if np.isfinite(threshold) else None
        case _:
            pass
    return None


def thresholds(graph: Graph) -> Mapping[Node, list[float]]:
    """Each value that is clamped, with all its thresholds: 0 and 6 for the input of a ReLU6."""
    found: dict[Node, list[float]] = {}
    for node in graph.nodes:
        if clamp := clamp_of(node):
            x, threshold = clamp
            while isinstance(x.op, p.Binary) and (inner := clamp_of(x)):
                x = inner[0]
            found.setdefault(x, []).append(threshold)
    return found


class Coverage:
    """A watcher that notes which sides of each clamp are reached."""

    def __init__(self) -> None:
        self._sides: dict[Node, set[bool]] = {}

    def __call__(self, node: Node, operands: Sequence[Array]) -> None:
        if (clamp := clamp_of(node)) and not node.origin.backward:
            x, threshold = clamp
            above = operands[node.operands.index(x)] > threshold
            self._sides.setdefault(node, set()).update((bool(above.any()), bool(above.all())))

    def one_sided(self) -> list[str]:
        paths = (node.origin.path for node, sides in self._sides.items() if len(sides) < 2)
        return list(dict.fromkeys(paths))


@dataclass(frozen=True)
class Bias:
    """A param that is added to a value, along `axes` of it."""

    param: Node
    axes: Axes

    def channels(self, value: Array) -> Array:
        """One row for each element of the param, of the cells that it moves."""
        rows = np.moveaxis(value, shifted(self.axes), range(len(self.axes)))
        return rows.reshape(self.param.type.size, -1)

    def move(self, sweep: Sweep, by: Array) -> None:
        sweep.assign(self.param, sweep.argument(self.param) + by.reshape(self.param.shape))


def free_bias(sweep: Sweep, x: Node) -> Bias | None:
    """A bias of x that can move without disturbing what is settled."""
    pending = [x]
    while pending:
        term = pending.pop()
        if term in sweep.settled:
            continue
        match term.op:
            case p.Binary("add"):
                pending += sorted(term.operands, key=lambda operand: not operand.type.per_example)
            case p.Argument(role="param"):
                return Bias(term, tuple(range(term.rank)))
            case p.Broadcast(_, axes) if term.operands[0] not in sweep.settled:
                source = term.operands[0]
                if isinstance(source.op, p.Argument) and source.op.role == "param":
                    return Bias(source, axes)
            case _:
                pass
    return None


def reach_both_sides(
    sweep: Sweep, x: Node, bias: Bias, kinks: list[float], rng: np.random.Generator
) -> None:
    """Where few cells lie on one side of a threshold, move some channels to straddle it."""
    channels = bias.channels(sweep[x])
    spare = iter(np.array_split(rng.permutation(len(channels)), 16))
    by = np.zeros(len(channels))
    for threshold in kinks[:8]:
        above = np.mean(channels > threshold)
        for side, share in ((1, above), (-1, 1 - above)):
            if share < 0.01:
                chosen = next(spare)
                goal = threshold + side * channels.std() / 2
                by[chosen] = goal - np.median(channels[chosen], axis=1)
    if by.any() and np.isfinite(by).all():
        bias.move(sweep, by)


def clear_kinks(graph: Graph, arguments: dict[str, Array]) -> None:
    """Nudge each channel's bias until its kinks lie in the widest gap between its cells.

    A gradient jumps at a kink, so this leaves rounding no decision to flip.
    """
    sweep, clamped = Sweep(graph, arguments), thresholds(graph)
    batch = batch_of(graph, arguments)
    held = batch * max((x.type.size for x in clamped), default=0)
    size = batch if len(clamped) > _DEEP and held <= _MOST_HELD else tile_size(graph, batch)

    def parts(x: Node) -> Iterable[Array]:
        """No tile's values are kept, so each layer is computed again from the inputs."""
        up_to = replace(graph, results=(Result("", "output", x),))
        return (interpret(up_to, tile.value)[0] for tile in tiles(graph, arguments, size))

    for x in sweep if size == batch else graph.nodes:
        if x not in clamped:
            continue
        if bias := free_bias(sweep, x):
            values = [sweep[x]] if size == batch else parts(x)
            if (by := _clearing(map(bias.channels, values), clamped[x])) is not None:
                bias.move(sweep, by)
        sweep.settle(x)


def _clearing(parts: Iterable[Array], kinks: list[float]) -> Array | None:
    """Each channel's move, from its cells in each part of the batch. None unless all are finite."""
    bad: list[Array] = []  # the moves that would put a cell right on a kink
    count, total, squares, reach = 0, 0.0, 0.0, np.inf
    for channels in parts:
        if not np.isfinite(channels).all():
            return None
        count, total = count + channels.size, total + float(channels.sum())
        squares += float(np.vdot(channels, channels))
        bad += (threshold - channels for threshold in kinks)
        kept = max(_NEAREST // len(channels), _NEAREST_EACH)
        if sum(x.shape[1] for x in bad) > 2 * kept:
            moves = np.hstack(bad)
            nearest = np.abs(moves).argpartition(kept - 1, axis=1)[:, :kept]
            bad = [np.take_along_axis(moves, nearest, axis=1)]
            reach = np.abs(bad[0][:, -1:])
    deviation = sqrt(abs(squares - total * total / count) / count)
    limit = np.minimum(reach, np.full((len(bad[0]), 1), _NUDGE * deviation))
    moves = np.sort(np.hstack([-limit, limit, *bad]).clip(-limit, limit), axis=1)
    rows, widest = np.arange(len(moves)), np.diff(moves, axis=1).argmax(axis=1)
    return (moves[rows, widest] + moves[rows, widest + 1]) / 2
