"""Decisions on reals: a side of a comparison, or the winner among cells.

A result can jump when one falls the other way. Where the margin is within rounding, a correct
device may take either way, so such a decision is *open*.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..graph import primitives as p
from ..graph.node import Node
from ..graph.types import REAL
from ..semantics.arrays import Array
from ..semantics.windows import taps

_OPEN_WITHIN = 4
"""Standard deviations of the margin's error."""


@dataclass(frozen=True)
class OpenDecision:
    node: Node
    cell: int
    """A position in the flattened value of the node."""
    other_way: int
    margin: float
    """In standard deviations."""


def is_decision(node: Node) -> bool:
    decides = isinstance(node.op, p.Compare | p.ArgMax | p.PoolArgMax)
    return decides and node.operands[0].type.kind == REAL


def open_decisions(
    node: Node, value: Array, lanes: Sequence[Sequence[Array]], gain: float, start: int
) -> Iterator[OpenDecision]:
    """`lanes` holds the node's operands: in the denotation, and then in each noisy run.

    The noise in those runs is `gain` times the size of rounding. `value` begins at cell
    `start` of the whole batch's.
    """
    if isinstance(node.op, p.Compare):
        other_way = ~value
        margin, *noisy = (a - b for a, b in lanes)
    else:
        cells = [_candidates(node, x) for (x,) in lanes]
        rest = cells[0].copy()
        np.put_along_axis(rest, value[None], -np.inf, axis=0)
        other_way = rest.argmax(axis=0)
        margin, *noisy = (_pick(x, value) - _pick(x, other_way) for x in cells)
    variance = sum((x - margin) ** 2 for x in noisy) / np.float64(len(noisy))
    # A few runs say little about one cell, so it takes the level of its row if that is higher.
    # A cell that no run moves is exact: a tie among zeros, say.
    level = np.nan_to_num(variance, posinf=0).mean(axis=-1, keepdims=True)
    distance = gain * np.abs(margin) / np.sqrt(np.maximum(variance, level))
    for cell in np.flatnonzero((distance < _OPEN_WITHIN) & (variance > 0)):
        found = int(other_way.flat[cell]), float(distance.flat[cell])
        yield OpenDecision(node, start + int(cell), *found)


def _candidates(node: Node, x: Array) -> Array:
    """The cells among which the node chooses, along a new first axis."""
    if isinstance(node.op, p.PoolArgMax):
        return np.stack(list(taps(x, node.op.window, -np.inf)))
    assert isinstance(node.op, p.ArgMax)
    return np.moveaxis(x, node.op.axis + 1, 0)


def _pick(cells: Array, choice: Array) -> Array:
    return np.take_along_axis(cells, choice[None], axis=0)[0]
