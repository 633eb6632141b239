"""The smallest part of a module that still fails when it is compiled alone."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...graph.node import Node, topological
from ...semantics.arrays import Array
from ..reproducer import Reproducer
from .layouts import Match
from .spans import Spans, worst_row
from .trace import Trace
from .walk import Check


def scattered(match: Match, expected: Array, tolerances: Array) -> tuple[Array, Array]:
    """The expected value and the tolerance of each of the module's cells."""
    shape = match.held.array.shape
    cells = match.layout(np.arange(match.held.array.size).reshape(shape))
    value, tolerance = np.full(shape, np.nan), np.full(shape, np.inf)
    value.put(cells, expected)
    tolerance.put(cells, tolerances)
    return value, tolerance


def alone(
    spans: Spans, trace: Trace, node: Node, match: Match, given: Mapping[Node, Match]
) -> tuple[Check, Reproducer] | None:
    """The ops between the given cuts and the node, if they fail. Of tiles, only the worst one's."""
    judge, held = spans.judge(node, given), match.held
    expected, tolerance = scattered(match, judge.reference.values[0], judge.cell_tolerances[0])
    with np.errstate(all="ignore"):
        excess = np.where(np.isinf(tolerance), -np.inf, np.abs(held.array - expected) - tolerance)
    ends = np.cumsum([np.size(x.array) for x in held.parts if x.array is not None])
    tile = int(np.searchsorted(ends, excess.argmax(), side="right"))

    inputs = {part for x in given.values() for part in x.held.parts}
    text, arrays = trace.excerpt([held.parts[tile]], inputs.__contains__)
    (actual,) = trace.run(text, arrays)
    cells = int(ends[tile]) - actual.size + np.arange(actual.size).reshape(actual.shape)
    whole = np.array(held.array)
    whole.put(cells, actual)
    row = worst_row(judge, match.layout(whole))
    if row.status != "wrong":
        return None
    case = Reproducer(text, arrays, 0, expected.take(cells), tolerance.take(cells), actual)
    return Check(node, match, given, row), case


def together(
    spans: Spans, trace: Trace, checks: Sequence[Check], result: Node
) -> tuple[Check, Reproducer] | None:
    """The fewest layers that fail when compiled as one, of those that lead to a wrong result.

    Bisection moves the last layer up, and then the first one down.
    """
    leading = set(topological([result]))
    chain = [x for x in checks if x.node in leading]

    def attempt(start: int, end: int) -> tuple[Check, Reproducer] | None:
        given = {x.node: x.match for x in chain[:start]}
        return alone(spans, trace, chain[end].node, chain[end].match, given)

    low, end = 0, len(chain) - 1
    best = attempt(0, end) if chain else None
    while best and low < end:
        middle = (low + end) // 2
        if smaller := attempt(0, middle):
            best, end = smaller, middle
        else:
            low = middle + 1
    start, high = 0, end
    while best and start < high:
        middle = (start + high + 1) // 2
        if smaller := attempt(middle, end):
            best, start = smaller, middle
        else:
            high = middle - 1
    return best
