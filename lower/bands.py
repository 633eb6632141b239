"""Share one example's work among cores, each taking a band of the rows of every image.

XLA:CPU's own pool hands each op to the threads afresh, which takes as long as a small op does.
Here a core runs a whole phase of many ops alone. It computes again the few rows of its neighbours
that its windows reach, and the cores meet only between phases.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import inf, prod

from ..graph import primitives as p
from ..graph.cost import multiply_adds
from ..graph.node import Node, topological
from ..graph.origin import at
from .arrange import sliced
from .primitives import ChannelsLast, Fence
from .regions import Band, Recipe, hull, recipe
from .stages import Stage

MEETING = 10e6
"""What it costs the cores to meet and start again, in multiply-adds, as all costs here are."""
ELEMENT = 4
"""Of a value that a loop computes, reads or copies."""
WEIGHT = 12
"""Of a product's weight, which each core reads whole."""
MOST_WASTE = 4 * MEETING
"""No phase is tried that repeats more than this, which keeps the search linear in the depth."""
MOST_HELD = 6
"""The cores never meet where they would have more values than this to exchange."""


@dataclass(frozen=True)
class Phases:
    stages: tuple[tuple[Stage, ...], ...]
    """For each phase, the stages that run side by side."""
    pieces: dict[Node, tuple[Node, ...]]
    """For each output of the stage as it was, its bands along the first axis."""


def in_bands(stage: Stage, cores: int) -> Phases | None:
    """The cheapest phases for a stage with per-example outputs, if they beat a single core."""
    if not all(x.type.per_example for x in stage.outputs):
        return None
    nodes = [x for x in stage.nodes if x.type.per_example]
    live = _cuts(nodes, stage.outputs)
    best: dict[int, tuple[float, tuple[int, ...]]] = {0: (0, (0,))}
    for end in list(live)[1:]:
        costs = _costs(nodes, end, live, cores)
        best[end] = min((best[start][0] + cost, (*best[start][1], end)) for start, cost in costs)
    cost, cuts = best[len(nodes)]
    if cost >= 0.95 * sum(_cost(x, None) for x in nodes):
        return None

    pieces: dict[Node, tuple[Node, ...]] = {x: (x,) for x in stage.inputs}
    phases: list[tuple[Stage, ...]] = []
    for start, end in pairwise(cuts):
        made = [x for x in live[end] if x not in pieces]
        given = {piece for each in pieces.values() for piece in each}
        parts = [_part(nodes[start:end], made, pieces, core, cores) for core in range(cores)]
        names = (f"phase {len(phases)} on core {core}" for core in range(cores))
        phases.append(tuple(map(partial(_stage, given), names, parts)))
        pieces |= {x: tuple(part[x] for part in parts if x in part) for x in made}
    return Phases(tuple(phases), {x: pieces[x] for x in stage.outputs})


# Choosing the phases


def _cuts(nodes: Sequence[Node], outputs: Sequence[Node]) -> dict[int, list[Node]]:
    """The places where least is held for later, each with the values that are."""
    last_read = {x: position for position, node in enumerate(nodes) for x in node.operands}
    last_read |= dict.fromkeys(outputs, len(nodes))
    live: list[list[Node]] = [[]]
    for position, node in enumerate(nodes):
        live.append([x for x in (*live[-1], node) if last_read[x] > position])
    held = [0, *(sum(x.type.size for x in each) for each in live[1:]), inf]
    falling, cuts = False, [0]
    for position in range(1, len(nodes)):
        falling = held[position] < held[position - 1] or (
            falling and held[position] == held[position - 1]
        )
        if falling and held[position] < held[position + 1] and len(live[position]) <= MOST_HELD:
            cuts.append(position)
    return {position: live[position] for position in (*cuts, len(nodes))}


def _costs(
    nodes: Sequence[Node], end: int, live: dict[int, list[Node]], cores: int
) -> Iterator[tuple[int, float]]:
    """The time of the slowest core in a phase that stops at `end`, for each start."""
    wanted = [_shares(live[end], core, cores) for core in range(cores)]
    spent, alone = [0.0] * cores, 0.0
    for position in reversed(range(end)):
        node = nodes[position]
        alone += _cost(node, None)
        for core, bands in enumerate(wanted):
            if node in bands:
                spent[core] += _cost(node, _demand(node, bands).band)
        if position in live:
            yield position, max(spent) + MEETING + ELEMENT * sum(x.type.size for x in live[end])
            if max(spent) - alone / cores > MOST_WASTE:
                return


def products_in(node: Node) -> int:
    """Its multiply-adds, in a graph whose convs may be channels-last."""
    if isinstance(node.op, ChannelsLast) and isinstance(node.op.op, p.Conv):
        return node.type.size * prod(node.operands[1].shape[:-1])
    return multiply_adds(node)


def _cost(node: Node, band: Band | None) -> float:
    share = 1 if band is None else (band.stop - band.start) / node.shape[band.axis]
    if isinstance(node.op, p.Slice | p.Reshape | p.Broadcast | Fence):
        return 0
    if not (products := products_in(node)):
        return share * node.type.size * ELEMENT / 2
    weights = sum(x.type.size for x in node.operands if not x.type.per_example)
    return share * (products + ELEMENT * node.type.size) + WEIGHT * weights


def _shares(values: Sequence[Node], core: int, cores: int) -> dict[Node, Band | None]:
    """A core's band of each value. The first core takes those with too few rows to share."""
    shares: dict[Node, Band | None] = {}
    for x in values:
        if x.rank > 1 and x.shape[0] >= cores:
            shares[x] = Band(0, x.shape[0] * core // cores, x.shape[0] * (core + 1) // cores)
        elif core == 0:
            shares[x] = None
    return shares


def _demand(node: Node, wanted: dict[Node, Band | None]) -> Recipe:
    """The recipe for what is wanted of a node. What that reads becomes wanted too."""
    found = recipe(node, wanted[node])
    for x, read in zip(node.operands, found.operands, strict=True):
        wanted[x] = hull(wanted.get(x, read), read)
    return found


# Building them


def _part(
    nodes: Sequence[Node],
    outputs: Sequence[Node],
    pieces: dict[Node, tuple[Node, ...]],
    core: int,
    cores: int,
) -> dict[Node, Node]:
    """One core's band of each of a phase's outputs."""
    shares = _shares(outputs, core, cores)
    wanted = dict(shares)
    recipes = {node: _demand(node, wanted) for node in reversed(nodes) if node in wanted}
    made: dict[Node, tuple[Node, Band | None]] = {}

    def take(x: Node, band: Band | None) -> Node:
        if x not in made:
            repeats = isinstance(x.op, p.Broadcast | p.Constant) and x not in pieces
            if repeats and (narrow := recipe(x, band)).band:
                return narrow.build(*map(take, x.operands, narrow.operands))
            first, *others = pieces.get(x, (x,))
            made[x] = (p.Concat(0)(first, *others) if others else first), None
        value, held = made[x]
        if band is None:
            return value
        offset = held.start if held else 0
        return sliced(value, [slice(band.start - offset, band.stop - offset)], band.axis)

    for node, how in reversed(recipes.items()):
        with at(node.origin):
            made[node] = how.build(*map(take, node.operands, how.operands)), how.band
    return {x: take(x, band) for x, band in shares.items()}


def _stage(given: set[Node], name: str, part: dict[Node, Node]) -> Stage:
    nodes = topological(part.values(), given)
    inputs = {x: None for node in nodes for x in node.operands if x in given}
    return Stage(name, tuple(inputs), nodes, tuple(part.values()))
