"""Make checksums cheap on XLA:CPU: one read of each array, and few values between stages."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from math import prod

from ..graph import build as b
from ..graph import primitives as p
from ..graph.checksums import is_checksum
from ..graph.graph import Graph, rewrite
from ..graph.node import Node
from ..graph.origin import at
from ..graph.types import Axes
from .arrange import ELEMENTWISE, spliced
from .fusion import MOST_FUSED_ROWS, few_of
from .primitives import Fence, FusedSum, Stored

SMALLEST_LOOP = 256
MOST_UNROLLED_READS = 80
"""LLVM vectorises a loop only if it can unroll the sum inside it."""
LARGEST_JOINED = 1 << 14
"""Copying a larger value costs more than passing it."""
_MULTIPLY = p.Binary("multiply")


def project_channels(graph: Graph) -> Graph:
    """Σ x·v along an axis is a dot if that axis is the last, and otherwise a loop of its own."""

    def rule(node: Node, _: Node) -> Node | None:
        if not _is_large_sum(node):
            return None
        x, weights = node.operands[0].operands
        match weights:
            case Node(p.Broadcast(_, (axis,)), (v,)) if node.op == p.Reduce("sum", (axis,)):
                if axis == x.rank - 1:
                    return p.Dot(((axis,), (0,)))(x, v)
                return Stored()(_in_one_loop([node], MOST_FUSED_ROWS)[0])
            case _:
                return None

    return rewrite(graph, rule)


def share_loops(graph: Graph) -> Graph:
    """A layer's sums over y and dy run in one loop, and those over x and dx in another.

    A sum with a factor that the loop must compute gets one to itself.
    """
    reads: dict[Node, int] = {}  # the cells that a loop reads for one of each value
    alike: dict[object, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        made = is_checksum(node) and isinstance(node.op, ELEMENTWISE | p.Slice)
        varying = [x for x in node.operands if made and b.filled_with(x) is None]
        reads[node] = sum(reads[x] for x in varying) or 1
        if _is_large_sum(node) and _rows(node):
            (terms,) = node.operands
            alike[node.origin, terms.shape, _rows(node), reads[terms]].append(node)

    new: dict[Node, Node] = {}
    for sums in alike.values():
        most = MOST_UNROLLED_READS // reads[sums[0].operands[0]]
        for loop in _by_arrays(sums):
            with at(loop[0].origin):
                new.update(zip(loop, _in_one_loop(loop, most), strict=True))
    return rewrite(graph, lambda _, old: new.get(old))


def _is_large_sum(node: Node) -> bool:
    """Whether it is a checksum's sum of products within each example, over neighbouring axes."""
    match node:
        case Node(p.Reduce("sum", axes), (x,)) if x.op == _MULTIPLY and is_checksum(node):
            large = x.type.per_example and x.type.size >= SMALLEST_LOOP
            return large and axes == tuple(range(axes[0], axes[-1] + 1))
        case _:
            return False


def _rows(node: Node) -> Axes:
    """The axes that a sum adds in a loop. The last is left out, as it fills the vectors."""
    assert isinstance(node.op, p.Reduce)
    return tuple(axis for axis in node.op.axes if axis < node.operands[0].rank - 1)


def _by_arrays(sums: Sequence[Node]) -> Iterable[list[Node]]:
    """Each sum joins the first loop that reads all its arrays anyway."""

    def arrays(node: Node) -> frozenset[Node]:
        factors = (x for x in node.operands[0].operands if not isinstance(x.op, p.Broadcast))
        return frozenset(x for x in factors if x.type.per_example)

    loops: dict[frozenset[Node], list[Node]] = {}
    for node in sorted(sums, key=lambda x: -len(arrays(x))):
        own = arrays(node)
        loops.setdefault(next((x for x in loops if own <= x), own), []).append(node)
    return loops.values()


def _in_one_loop(sums: Sequence[Node], most: int) -> list[Node]:
    """Add up to `most` neighbours in a line as they are made, and then a few of those at a time."""
    axes, shape = _rows(sums[0]), sums[0].operands[0].shape
    axis, rows = axes[0], prod(shape[x] for x in axes)
    terms = [b.reshape(x.operands[0], spliced(shape, axis, rows, count=len(axes))) for x in sums]
    line, most = shape[axes[-1]], min(most, MOST_FUSED_ROWS)
    few = few_of(line, most)
    if few == line:  # so several lines may fit
        few *= few_of(rows // line, most // line)
    if few == 1 and most < MOST_FUSED_ROWS:  # or the library would copy each cell that a term reads
        terms = [Fence()(x) for x in terms]
    while few > 1:
        rows //= few
        split = spliced(terms[0].shape, axis, rows, few)
        joined = FusedSum(axis + 1)(*(b.reshape(x, split) for x in terms))
        terms = [
            b.slice_axis(joined, 0, n * split[0], (n + 1) * split[0]) for n in range(len(sums))
        ]
        few = few_of(rows) if sums[1:] else 1  # XLA would make one slow sum of a lone one's stages
    return [
        b.sum_axes(x, (axis,) if node.rank == x.rank - 1 else (axis, x.rank - 1))
        for node, x in zip(sums, terms, strict=True)
    ]


def sum_batch_once(graph: Graph) -> Graph:
    """Lay the checksums' sums over the batch end to end, so that all tiles add up one vector."""
    sums = [x for x in graph.nodes if is_checksum(x) and isinstance(x.op, p.BatchSum)]
    return _as_one(graph, sums, lambda: p.BatchSum()(_joined(x.operands[0] for x in sums)))


def prepare_once(graph: Graph) -> Graph:
    """Likewise the small projections of the weights: each argument of a stage slows its call."""
    varying = graph.downstream(graph.arguments)
    read = {_source(x): None for y in graph.nodes if y.type.per_example for x in y.operands}
    shared = [x for x in read if is_checksum(x) and x in varying and not x.type.per_example]
    small = [x for x in shared if x.type.size <= LARGEST_JOINED]
    return _as_one(graph, small, lambda: _joined(small))


def _joined(parts: Iterable[Node]) -> Node:
    return p.Concat(0)(*(b.reshape(x, (x.type.size,)) for x in parts))


def _as_one(graph: Graph, parts: Sequence[Node], make: Callable[[], Node]) -> Graph:
    """Cut the parts out of one vector."""
    if not parts:
        return graph
    with at(parts[0].origin):
        whole = make()
    ends = dict(zip(parts, accumulate(x.type.size for x in parts), strict=True))

    def rule(x: Node, old: Node) -> Node | None:
        if old not in ends:
            return None
        return b.reshape(b.slice_axis(whole, 0, ends[old] - x.type.size, ends[old]), x.shape)

    return rewrite(graph, rule)


def store_checked_values(graph: Graph) -> Graph:
    """Checksums read from memory what the step reads, and the planes that weigh every channel.

    XLA:CPU would compute each again for every reader.
    """
    read: set[Node] = set()
    for node in filter(is_checksum, graph.nodes):
        if isinstance(node.op, p.Dot) or node.op == _MULTIPLY:
            sources = ((x, _source(x)) for x in node.operands)
            read.update(y for x, y in sources if not is_checksum(y) or y.type.size < x.type.size)

    def rule(node: Node, old: Node) -> Node | None:
        computed = isinstance(node.op, ELEMENTWISE | Fence | p.Transpose)
        return Stored()(node) if old in read and computed and node.type.per_example else None

    return rewrite(graph, rule)


def _source(x: Node) -> Node:
    return _source(x.operands[0]) if isinstance(x.op, p.Reshape | p.Broadcast) else x
