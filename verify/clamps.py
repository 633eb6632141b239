"""Clamps such as ReLU: finding them, and moving their input by a bias that feeds it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..graph import primitives as p
from ..graph.build import filled_with
from ..graph.graph import Graph
from ..graph.node import Node
from ..graph.types import REAL, Axes
from ..semantics.arrays import Array, shifted
from .sweep import Sweep

_NUDGE = 0.05
"""How far a channel may move to clear its kinks, in standard deviations of the layer."""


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
    for x in sweep:
        if x not in clamped:
            continue
        if (bias := free_bias(sweep, x)) and np.isfinite(sweep[x]).all():
            channels = bias.channels(sweep[x])
            limit = np.full((len(channels), 1), _NUDGE * channels.std())
            # The moves that would put a cell right on a kink
            bad = np.hstack([-limit, limit, *(threshold - channels for threshold in clamped[x])])
            bad = np.sort(bad.clip(-limit, limit), axis=1)
            rows, widest = np.arange(len(bad)), np.diff(bad, axis=1).argmax(axis=1)
            bias.move(sweep, (bad[rows, widest] + bad[rows, widest + 1]) / 2)
        sweep.settle(x)
