"""Evaluate a graph from first node to last while its arguments are being adjusted."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from ..graph.graph import Graph, declaration
from ..graph.node import Node, topological
from ..semantics.arrays import Array
from ..semantics.evaluate import batch_of, value_of

_MEMORY = 48
"""For how many nodes after its last use a value is kept, in case an adjustment needs it again."""


class Sweep:
    """`sweep[node]` is the node's value under the arguments as they are now."""

    def __init__(self, graph: Graph, arguments: dict[str, Array]) -> None:
        self.graph, self.arguments = graph, arguments
        self.position = {node: index for index, node in enumerate(graph.nodes)}
        self.settled: set[Node] = set()
        """What has been tuned, with all that it depends on. Changing it would undo that work."""
        self._batch = batch_of(graph, arguments)
        self._values: dict[Node, Array] = {}

    def __iter__(self) -> Iterator[Node]:
        recent: deque[Node] = deque()
        for node in self.graph.nodes:
            yield node
            self[node]
            recent.append(node)
            if len(recent) > _MEMORY:
                old = recent.popleft()
                for x in old.operands:
                    if x.type.per_example and self.graph.users[x][-1] is old:
                        self._values.pop(x, None)

    def __getitem__(self, node: Node) -> Array:
        if node not in self._values:
            with np.errstate(all="ignore"):
                for x in topological([node], self._values):
                    operands = [self._values[operand] for operand in x.operands]
                    self._values[x] = value_of(x, operands, self.arguments, self._batch)
        return self._values[node]

    def argument(self, node: Node) -> Array:
        return self.arguments[declaration(node).name]

    def assign(self, node: Node, value: Array) -> None:
        """Set an argument, to a value that is valid and exact in float32."""
        argument = declaration(node)
        within = np.clip(value, argument.range.low, argument.range.high)
        self.arguments[argument.name] = np.asarray(within, np.float32)
        stale = [node]
        while stale:
            if self._values.pop(x := stale.pop(), None) is not None:
                stale += self.graph.users[x]

    def settle(self, node: Node) -> None:
        self.settled.update(topological([node], self.settled))
