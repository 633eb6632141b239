"""Choose values for a stage to return only so that their memory can be kept for its next run.

XLA:CPU asks the system for all of a run's temporary memory afresh, and faulting in a training
step's activations takes longer than computing them. The memory of a result, though, can be
donated, and until the result is written XLA keeps temporaries there.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from math import prod

from ..graph import primitives as p
from ..graph.node import Node
from .fusion import TRANSCENDENTAL
from .primitives import AllRows, ChannelsLast, Fence, OuterSum, Stored
from .stages import Stage

SMALLEST = 1 << 16
"""Elements. Smaller values are left among the temporaries."""
KEPT_ANYWAY = 6 << 20
"""Elements, or 24 MiB of float32. glibc keeps blocks of up to 32 MiB for reuse."""
_PRODUCT = ChannelsLast | p.Dot | OuterSum
_COSTLY = p.Binary("divide"), *TRANSCENDENTAL
"""XLA computes these once, however many loops read them."""


def with_workspace(stage: Stage, batch: int) -> Stage:
    """The stage with its workspace before its outputs.

    A dot's operand is returned in the shape that the dot reads, or XLA would compute both.
    """
    matrices = {x for node in stage.nodes for x in _read_as_matrices(node)}
    kept = [AllRows(batch)(x) if x in matrices else x for x in workspace(stage, batch)]
    return replace(stage, outputs=(*kept, *stage.outputs))


def workspace(stage: Stage, batch: int) -> tuple[Node, ...]:
    """Values that are in memory anyway, and among whose buffers all other such values find room.

    There are none if all would fit in a block that the allocator keeps by itself.
    """
    position = {node: number for number, node in enumerate(stage.nodes)}
    held = {x for x in _in_memory(stage) if x in position and x.type.per_example}
    last_read = dict(position)
    for node in reversed(stage.nodes):  # a value that isn't held is read wherever its readers are
        when = position[node] if node in held or not node.type.per_example else last_read[node]
        for x in node.operands:
            last_read[x] = max(last_read.get(x, 0), when)

    free_until: dict[Node, int] = {}
    for node in sorted(held, key=lambda x: (-x.type.size, -last_read[x], position[x])):
        if node.type.size * batch >= SMALLEST and node not in stage.outputs:
            host = next((x for x, until in free_until.items() if last_read[node] < until), node)
            free_until[host] = position[node]
    return tuple(free_until) if is_large(free_until, batch) else ()


def is_large(values: Iterable[Node], batch: int) -> bool:
    """Whether the allocator would hand their memory back to the system after each run."""
    return sum(prod(x.type.batched(batch)) for x in values) > KEPT_ANYWAY


def _in_memory(stage: Stage) -> set[Node]:
    held: set[Node] = set()
    readers = Counter(x for node in stage.nodes for x in set(node.operands))
    for node in stage.nodes:
        if isinstance(node.op, _PRODUCT):
            held.update(x for x in (node, *node.operands) if not isinstance(x.op, Fence))
        elif isinstance(node.op, Stored) or (node.op in _COSTLY and readers[node] > 1):
            held.add(node)
        elif isinstance(node.op, Fence) and isinstance(node.operands[0].op, p.Pad):
            held.update(node.operands)
    return held


def _read_as_matrices(node: Node) -> tuple[Node, ...]:
    match node:
        case Node(OuterSum()):
            return node.operands
        case Node(p.Dot((axes, _), ((), ())), (x, _)) if axes == (x.rank - 1,):
            return (x,)
        case _:
            return ()
