"""Walk a graph beside the trace of a module, and find the layers that are wrong.

Each cut of the graph is computed from the device's own values of the cuts before it, and looked
for in the trace. One that isn't there may just have been folded away, so it waits. When several in
a row wait, one of them is wrong. Which array is that one's? The array that, taken as its value,
gives a later cut that *is* in the trace. The walk adopts it, and goes on.
"""

from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

import numpy as np

from ...graph.cost import is_product
from ...graph.node import Node, topological
from ...graph.types import Axes, Shape
from ...semantics.arrays import Array, dtype_of
from ...semantics.evaluate import batch_of, value_of
from ..report import Row
from .layouts import Layout, Match, Search, distance
from .spans import Spans, cuts, worst_row
from .trace import Held, Trace, Value

_PATIENCE = 6
"""How many cuts in a row may wait, before one of them is taken to be wrong."""
_WITNESSES = 3
"""How many cuts on from a wrong one its array may be confirmed."""
_ALIKE, _AKIN = 0.1, 0.5
"""The distances within which an array may be a value, and may be a wrong version of it."""
_NARROW = 16
"""A miss by fewer tolerances than this is judged again from one cut further back."""
_GUESSES = 256
"""How many arrays in a row may be tried in vain, before the module is given up as another net."""


@dataclass(frozen=True)
class Check:
    """A cut's value on the device, judged on the device's values of the `given` cuts."""

    node: Node
    match: Match
    given: Mapping[Node, Match]
    row: Row
    reader: Node | None = None
    """The next cut, if the wrong op lies between the two and might belong to either."""


class Walk:
    """`returned` has the graph's results. Only faults that reach the `wrong` ones count."""

    def __init__(
        self,
        spans: Spans,
        trace: Trace,
        batch: int,
        rows: range,
        returned: Mapping[Node, Match],
        wrong: Collection[Node],
    ) -> None:
        self._spans, self._trace, self._batch, self._rows = spans, trace, batch, rows
        self._returned, self._matters = returned, set(topological(wrong))
        self._reads = cuts(spans.graph)
        self._known: dict[Node, Match] = {}
        self._waiting: dict[Node, Array] = {}
        """What each cut that wasn't found should have been."""
        self._depth: dict[Node, int] = {}
        self._tried: set[Node] = set()
        self._habits: dict[Shape, Axes] = {}
        self._guesses = _GUESSES
        self._checks: dict[Node, Check] = {}

    def __call__(self) -> list[Check]:
        """In the graph's order."""
        todo = deque(self._reads)
        while todo:
            node = todo.popleft()
            expected = self._expected(node, {})
            if check := self._find(node, expected, self._known):
                self._adopt(check)
                continue
            self._waiting[node] = expected
            self._depth[node] = 1 + max(
                (self._depth.get(x, 0) for x in self._reads[node]), default=0
            )
            is_result = node in self._returned
            if node not in self._matters or not (is_result or self._depth[node] > _PATIENCE):
                continue
            culprit = self._culprit(node)
            if not culprit and is_result:
                culprit = self._check(node, self._returned[node], self._known)
            if culprit:
                self._adopt(culprit)
                stale = self._waiting_after(culprit.node)
                for x in stale:
                    self._forget(x)
                todo.extendleft(reversed(stale))
        return [self._checks[node] for node in self._reads if node in self._checks]

    def _adopt(self, check: Check) -> None:
        self._known[check.node], self._checks[check.node] = check.match, check
        self._forget(check.node)
        self._guesses = _GUESSES
        if isinstance(layout := check.match.layout, Layout):
            self._habits[self._kind(check.node)] = layout.order

    def _forget(self, node: Node) -> None:
        self._waiting.pop(node, None)
        self._depth.pop(node, None)
        self._tried.discard(node)

    def _waiting_after(self, node: Node) -> list[Node]:
        reached = {node: None}
        for x in (x for x in self._reads if x in self._waiting):
            if not reached.keys().isdisjoint(self._reads[x]):
                reached[x] = None
        return list(reached)[1:]

    # Looking for a value

    def _expected(self, node: Node, supposed: Mapping[Node, Array]) -> Array:
        """A cut's denotation, from those before it: as supposed, or else as far as is known."""
        values: dict[Node, Array] = {}
        for x in self._reads[node]:
            found = supposed[x] if x in supposed else self._waiting.get(x)
            value = self._known[x].value if found is None else found
            values[x] = value.astype(dtype_of(x.type.kind), copy=False)
        arguments = self._spans.arguments
        count = batch_of(self._spans.graph, arguments)
        with np.errstate(all="ignore"):
            for x in topological([node], values):
                values[x] = value_of(x, [values[y] for y in x.operands], arguments, count)
        return values[node]

    def _find(
        self, node: Node, expected: Array, known: Mapping[Node, Match], after: int = -1
    ) -> Check | None:
        """The array that holds the value, to within rounding, among those `after` a position."""
        best = self._returned.get(node)
        if best is None:
            candidates = [x for x in self._sized(node) if x.position > after]
            least = _ALIKE
            for sampled, match in self._search(node, expected).nearest(candidates, _ALIKE)[:6]:
                if (whole := distance(match.value, expected)) < least:
                    least, best = whole, match
                if least <= 2 * sampled:
                    break
        check = best and self._check(node, best, known)
        if check and 1 < check.row.ratio < _NARROW:
            # A compiler may compute a value twice, so that what is read isn't just what was kept.
            earlier = {x: match for x, match in known.items() if x not in check.given}
            check = self._check(node, check.match, earlier)
        return check if check and check.row.status != "wrong" else None

    def _check(self, node: Node, match: Match, known: Mapping[Node, Match]) -> Check:
        read = (x for y in topological([node], known) for x in y.operands)
        given = {x: known[x] for x in read if x in known}
        return Check(node, match, given, worst_row(self._spans.judge(node, given), match.value))

    def _search(self, node: Node, expected: Array) -> Search:
        count, rows = (self._batch, self._rows) if node.type.per_example else (1, range(1))
        return Search(expected, (count, *node.shape), rows, self._spans.rng)

    def _sized(self, node: Node) -> list[Held]:
        return self._by_size.get(node.type.size * (self._batch if node.type.per_example else 1), [])

    @cached_property
    def _by_size(self) -> dict[int, list[Held]]:
        found: dict[int, list[Held]] = {}
        for x in self._trace.held:
            found.setdefault(x.array.size, []).append(x)
        return found

    @staticmethod
    def _kind(node: Node) -> Shape:
        """Values that agree in this tend to share a layout."""
        return node.type.per_example, *(size > 1 for size in node.shape)

    # Looking for a wrong one

    def _culprit(self, last: Node) -> Check | None:
        """The first of the cuts that `last` waits for whose wrong value is in the trace."""
        ripe = self._depth[last] - (0 if last in self._returned else _WITNESSES)
        suspects = [x for x in topological([last], self._known) if x in self._waiting]
        for node in sorted(suspects, key=self._depth.__getitem__):
            if self._depth[node] > ripe or node in self._tried:
                continue
            self._tried.add(node)
            if culprit := self._spoiled_input(node) or self._wrong_value(node):
                return culprit
        return None

    def _wrong_value(self, node: Node) -> Check | None:
        deepest = self._depth[node] + _WITNESSES
        witnesses = [x for x in self._waiting_after(node) if self._depth[x] <= deepest][:8]
        span = topological([node], self._known)
        read = [self._known[x].held for y in span for x in y.operands if x in self._known]
        latest = max(read, key=lambda x: x.position, default=None)
        products = sum(map(is_product, span))
        expected, lost = self._waiting[node], None
        for match in self._versions(node, expected, latest, products):
            if witnesses and self._witness(node, match, witnesses):
                return self._check(node, match, self._known)
            if np.isnan(match.value).any() and not np.isnan(expected).any():
                lost = lost or match
        # NaN spreads until no later cut can vouch for it, but its first appearance is evidence.
        return lost and self._check(node, lost, self._known)

    def _spoiled_input(self, node: Node) -> Check | None:
        """A cut that was found, but that reaches this node only after a further, wrong, op."""
        expected = self._waiting[node]
        for source in (x for x in self._reads[node] if x in self._known):
            if source in self._returned:
                continue
            right = self._known[source]
            for match in self._versions(source, right.value, right.held, 0):
                change = distance(match.value, right.value)
                # Part of the node's own work, such as one side of a clamp, is not its input.
                ahead = source.type == node.type and distance(match.value, expected) < change
                witness = self._witness(source, match, [node]) if change and not ahead else None
                if not witness or change >= 4 * distance(witness.match.value, expected):
                    continue
                if self._read_around(right.held, match.held):  # so the op is this node's own
                    return self._check(node, witness.match, self._known)
                return replace(self._check(source, match, self._checks[source].given), reader=node)
        return None

    def _read_around(self, right: Held, spoiled: Held) -> bool:
        """Whether some cut that was found follows from the right array, and not from the other."""
        others = self._products_behind(right, inf) - self._products_behind(spoiled, inf)
        return any(x.held is not right and x.held.parts[-1] in others for x in self._known.values())

    def _versions(
        self, node: Node, expected: Array, source: Held | None, products: int
    ) -> Iterator[Match]:
        """The arrays that follow from `source` by so many products, and might be the node's."""
        taken = {match.held for match in self._known.values()}
        behind = self._products_behind(source, products)
        free = [x for x in self._sized(node) if x not in taken and x.parts[-1] in behind]
        search = self._search(node, expected)
        akin = [match for _, match in search.nearest(free, _AKIN)]
        others = [x for x in free if all(x is not match.held for match in akin)]
        habit = self._habits.get(self._kind(node))
        for match in (*akin, *(guess for x in others for guess in search.guesses(x, habit))):
            if self._guesses > 0:
                self._guesses -= 1
                yield match

    def _products_behind(self, source: Held | None, most: float) -> set[Value]:
        """What follows from the source, or from the examples, by at most so many products."""
        examples = [x for x in self._trace.values if x.step is None and x.formula is not None]
        counts = dict.fromkeys(source.parts if source else examples, 0)
        for x in self._trace.values:
            if x.step and (before := [counts[y] for y in x.step.reads.values() if y in counts]):
                counts.setdefault(x, max(before) + x.step.is_product)
        return {x for x, count in counts.items() if count <= most and x.step}

    def _witness(self, node: Node, match: Match, witnesses: list[Node]) -> Check | None:
        """The first of these later cuts that is in the trace, supposing that the match is right."""
        known, supposed = self._known | {node: match}, {node: match.value}
        for x in witnesses:
            supposed[x] = self._expected(x, supposed)
            check = self._find(x, supposed[x], known, after=match.held.position)
            if check and check.row.status == "ok" and check.row.size > check.row.tolerance:
                return check
        return None
