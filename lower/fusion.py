"""Decide which values XLA:CPU keeps in memory. Left alone, it computes almost any value again in
the loop of each reader, even a whole depthwise conv."""

from math import nan

from ..graph import build as b
from ..graph import primitives as p
from ..graph.checksums import is_checksum
from ..graph.graph import Graph, rewrite
from ..graph.node import Node
from ..graph.types import REAL
from .arrange import ELEMENTWISE, spliced
from .primitives import CarelessMaximum, ChannelsLast, Fence, FusedSum, Stored

SMALLEST_STORED = 1024
MOST_FUSED_ROWS = 16
MOST_UNROLLED = 32
TRANSCENDENTAL = tuple(map(p.Unary, ("sigmoid", "tanh", "erf", "exp")))
_FUSED = (
    ELEMENTWISE | p.Reshape | p.Transpose | p.Broadcast | p.Replicate | p.Pad | p.Reverse | Fence
)


def few_of(rows: int, most: int = MOST_FUSED_ROWS) -> int:
    """How many of the rows to add at a time."""
    return max((n for n in range(1, most + 1) if rows % n == 0), default=1)


def sums_of_few(terms: Node, axis: int) -> Node:
    """Shorten an axis by adding a few neighbours at a time, in the loop that makes them."""
    rows = terms.shape[axis]
    fused = few_of(rows)
    return FusedSum(axis + 1)(b.reshape(terms, spliced(terms.shape, axis, rows // fused, fused)))


def store_costly_values(graph: Graph) -> Graph:
    """Store a large per-example real that has several readers and is made of several arrays.

    Reading it back is then cheaper than reading them all again.
    """
    arrays: dict[Node, frozenset[Node]] = {}  # a few of those that each node's loop reads
    stored: set[Node] = set()
    for node in graph.nodes:
        if not node.type.per_example or node.type.size < SMALLEST_STORED:
            arrays[node] = frozenset()
        elif not isinstance(node.op, _FUSED):
            arrays[node] = frozenset([node])
        else:
            read = frozenset(list({array for x in node.operands for array in arrays[x]})[:2])
            reread = len(read) > 1 and len(set(graph.users[node])) > 1
            if reread and node.type.kind == REAL and not is_checksum(node):
                stored.add(node)
            arrays[node] = frozenset([node]) if node in stored else read
    return rewrite(graph, lambda node, old: Stored()(node) if old in stored else None)


def store_as_pairs(graph: Graph) -> Graph:
    """Store what was computed on pairs of columns as such, before a conv reads it by single ones.

    XLA:CPU would give the loop the conv's shape, whose channels are too few for LLVM's liking.
    """
    read = {x for node in graph.nodes if isinstance(node.op, ChannelsLast) for x in node.operands}
    pairs: set[Node] = set()
    for image in read:
        match image:
            case Node(p.Reshape(shape), (x,)) if isinstance(x.op, ELEMENTWISE):
                if x.type.per_example and x.shape[-2:] == (shape[-2] // 2, shape[-1] * 2):
                    pairs.add(x)
            case _:
                pass
    return rewrite(graph, lambda node, old: Stored()(node) if old in pairs else None)


def store_before_padding(graph: Graph) -> Graph:
    """Store a narrow image that comes of a transcendental function, by rows, and then pad it.

    LLVM unrolls a loop over so few channels, and then computes the function for one at a time.
    """
    slow: set[Node] = set()
    for node in graph.nodes:
        inherits = isinstance(node.op, ELEMENTWISE) and not slow.isdisjoint(node.operands)
        if node.type.per_example and (inherits or node.op in TRANSCENDENTAL):
            slow.add(node)

    def rule(node: Node, old: Node) -> Node | None:
        if not isinstance(node.op, p.Pad) or old.operands[0] not in slow:
            return None
        (x,) = node.operands
        if x.rank < 3 or x.shape[-1] > MOST_UNROLLED or x.type.size < SMALLEST_STORED:
            return None
        rows = b.reshape(x, (*x.shape[:-2], x.shape[-2] * x.shape[-1]))
        return node.op(b.reshape(Stored()(rows), x.shape)) if x.type.kind == REAL else None

    return rewrite(graph, rule)


def centre_inside_sums(graph: Graph) -> Graph:
    """Give each sum of x − μ, or of a product with it, its own copy of that difference.

    XLA:CPU computes the terms of a sum as it adds them only if nothing else reads them, and would
    otherwise keep x − μ in memory beside x. Fences on μ stop it from merging the copies again.
    """
    fenced: dict[Node, Node] = {}

    def own(term: Node) -> Node:
        match term.operands:
            case x, Node(p.Broadcast() as spread, (centre,)) if term.op == p.Binary("subtract"):
                fenced[centre] = Fence()(fenced.get(centre, centre))
                return x - spread(fenced[centre])
            case _:
                return term

    def rule(node: Node, _: Node) -> Node | None:
        if not isinstance(node.op, p.Reduce) or node.op.reduction != "sum":
            return None
        (terms,) = node.operands
        if not terms.type.per_example or terms.type.size < SMALLEST_STORED:
            return None
        if terms.op != p.Binary("multiply"):
            return node.op(own(terms))
        copies = {x: own(x) for x in dict.fromkeys(terms.operands)}
        return node.op(terms.op(*(copies[x] for x in terms.operands)))

    return rewrite(graph, rule)


def maximum_by_library(graph: Graph) -> Graph:
    """Let the library take a large maximum, and find a NaN by Σ x², which is one only if an x is.

    Both together are ten times as fast as the one reduction that minds NaNs by itself.
    """

    def rule(node: Node, _: Node) -> Node | None:
        match node:
            case Node(p.Reduce("max", axes), (x,)) if x.type.size >= SMALLEST_STORED:
                squares = b.sum_axes(x * x, axes)
                return b.select(b.compare("ne", squares, squares), nan, CarelessMaximum(axes)(x))
            case _:
                return None

    return rewrite(graph, rule)


def fence_products_under_sums(graph: Graph) -> Graph:
    """Keep a conv or a dot out of the library call for a sum that it leads to, as in a global pool.

    Fused there, it runs at a fraction of its speed.
    """
    summed: set[Node] = set()
    for node in reversed(graph.nodes):
        readers = graph.users[node]
        if readers and all(
            isinstance(x.op, p.Reduce) or (x in summed and isinstance(x.op, _FUSED))
            for x in readers
        ):
            summed.add(node)

    def rule(node: Node, old: Node) -> Node | None:
        return (
            Fence()(node) if old in summed and isinstance(node.op, ChannelsLast | p.Dot) else None
        )

    return rewrite(graph, rule)
