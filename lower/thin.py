"""Products that add so few terms that a loop beats the library."""

from collections.abc import Sequence
from math import prod

from ..graph import build as b
from ..graph import primitives as p
from ..graph.graph import Graph, rewrite
from ..graph.node import Node
from .convolutions import NARROW, taps_of
from .primitives import ChannelsLast, Fence, Stored

MOST_TERMS = 36
FEWEST_ROWS = 1024
"""For fewer, the loop saves too little to be worth compiling."""
LANES = 8
CHAIN = 8
"""Terms are added in runs of so many, and the processor works on the runs side by side."""


def thin_as_loops(graph: Graph) -> Graph:
    """A dot or an ungrouped conv with few terms is Σ one cell × one row of weights.

    That is a net's first layers: many rows, few channels. The loop multiplies as fast as the
    library, lays out no patches, and takes in the bias, activation and padding that follow.
    """
    trains = any(x.origin.backward for x in graph.nodes)  # and so keeps each result anyway

    def rule(node: Node, _: Node) -> Node | None:
        match node:
            case Node(ChannelsLast(p.Conv(window, 1)), (x, weights)) if _is_thin(node, weights):
                y = _sum_of_rows(taps_of(x, window), weights)
                return _as_pairs(y) if trains else y
            case Node(p.Dot(((axis,), (0,)), ((), ()), False), (x, weights)):
                plain = axis == x.rank - 1 and weights.rank == 2
                return _sum_of_rows([x], weights) if plain and _is_thin(node, weights) else None
            case _:
                return None

    return rewrite(graph, rule)


def _as_pairs(y: Node) -> Node:
    """Store a narrow image, so that what follows works on two columns at once."""
    *rows, width, channels = y.shape
    if channels > NARROW or width % 2:
        return y
    return b.reshape(b.reshape(Stored()(y), (*rows, width // 2, 2 * channels)), y.shape)


def _is_thin(product: Node, weights: Node) -> bool:
    return (
        not weights.type.per_example
        and prod(weights.shape[:-1]) <= MOST_TERMS
        and prod(product.shape[:-1]) >= FEWEST_ROWS
        and weights.shape[-1] % LANES == 0
    )


def _sum_of_rows(taps: Sequence[Node], weights: Node) -> Node:
    """Each tap is [..at, in], and the weights are [..taps, in, out]."""
    at, (inner, outer) = taps[0].shape[:-1], weights.shape[-2:]
    rows, shape = b.reshape(weights, (len(taps) * inner, outer)), (*at, outer)

    def term(number: int) -> Node:
        tap, channel = divmod(number, inner)
        cells = b.reshape(b.slice_axis(taps[tap], len(at), channel, channel + 1), at)
        row = b.reshape(b.slice_axis(rows, 0, number, number + 1), (outer,))
        return b.broadcast(cells, shape, tuple(range(len(at)))) * b.broadcast(
            row, shape, (len(at),)
        )

    terms = [term(number) for number in range(len(taps) * inner)]
    return Fence()(b.total(b.total(terms[n : n + CHAIN]) for n in range(0, len(terms), CHAIN)))
