"""Can the results see each layer? A pass says nothing of a layer that they don't depend on."""

from collections.abc import Iterable, Mapping
from math import inf

import numpy as np

from ..graph import build as b
from ..graph.cost import is_product
from ..graph.graph import Graph, Result, rewrite
from ..graph.node import Node, topological
from ..graph.primitives import Argument, StopGradient
from ..graph.reverse import cotangents
from ..graph.types import REAL
from ..semantics.arrays import Array
from ..semantics.evaluate import Arguments, batch_of
from .decisions import is_decision
from .report import Row
from .tiles import Lanes, Tile, denoted, in_tiles


def sensitivities(
    graph: Graph, arguments: Arguments, tolerances: Mapping[str, Array], rng: np.random.Generator
) -> dict[Node, float]:
    """By how many tolerances the named results move when a product is off by 100%, cell by cell.

    `tolerances` has one for each cell.
    """
    moves = _by_derivative(graph, arguments, tolerances, rng)
    decisive = set(topological(node for node in graph.nodes if is_decision(node)))
    for product, tolerances_moved in moves.items():
        if tolerances_moved < 1 and product in decisive:
            moves[product] = float(_shows(product, graph, arguments, tolerances, rng))
    return moves


def _by_derivative(
    graph: Graph, arguments: Arguments, tolerances: Mapping[str, Array], rng: np.random.Generator
) -> dict[Node, float]:
    """One backward pass from a random seed gives it for all products v at once, as ‖v ⊙ ∂/∂v‖."""
    products: dict[Node, Node] = {}

    def unstopped(node: Node, old: Node) -> Node | None:
        if is_product(node) and node.type.per_example:
            products[node] = old
        return node.operands[0] if isinstance(node.op, StopGradient) else None

    graph = rewrite(graph, unstopped)
    batch = batch_of(graph, arguments)
    seeds: dict[Node, Node] = {}
    given = dict(arguments)
    for result in graph.results:
        type = result.node.type
        if result.name in tolerances and type.kind == REAL:
            name = f"seed of {result.name}"
            seeds[result.node] = Argument(name, "random", type)()
            signs = rng.choice([-1.0, 1.0], (batch if type.per_example else 1, *type.shape))
            weighted = signs / np.maximum(tolerances[result.name], 1e-100) / np.sqrt(type.size)
            given[name] = weighted if type.per_example else weighted[0]
    found = cotangents(seeds, products)
    effects = [b.sum_all((v * found[v]) * (v * found[v])) for v in products]
    if not effects:
        return {}
    results = tuple(Result("effect", "output", effect) for effect in reversed(effects))
    values = denoted(Graph(graph.name, (*graph.arguments, *seeds.values()), results), given)
    pairs = zip(products.values(), reversed(values), strict=True)
    return {v: float(np.sqrt(x.max())) for v, x in pairs}


def _shows(
    product: Node,
    graph: Graph,
    arguments: Arguments,
    tolerances: Mapping[str, Array],
    rng: np.random.Generator,
) -> bool:
    """No derivative passes through a decision, such as an argmax. So make the error, and look."""

    def step(node: Node, operands: list[Lanes], tile: Tile) -> Lanes:
        right, wrong = (tile.value(node, [x[n] for x in operands]) for n in (0, 1))
        return [right, wrong * rng.choice([0, 2], wrong.shape) if node is product else wrong]

    values = in_tiles(graph, arguments, step)
    return any(
        (np.abs(np.subtract(right, wrong, dtype=float)) > tolerances[result.name]).any()
        for result, (right, wrong) in zip(graph.results, values, strict=True)
        if result.name in tolerances
    )


def smallest_errors(
    rows: Iterable[Row], moves: Mapping[Node, float]
) -> tuple[dict[str, float], dict[str, float]]:
    """The relative error that would fail each result, and each layer that `moves` them so much."""
    results: dict[str, float] = {}
    for row in rows:
        if row.status == "ok" and row.size:  # the device's own error might point the other way
            least = (row.tolerance + row.error) / row.size
            results[row.result] = max(least, results.get(row.result, 0))
    layers: dict[str, float] = {}
    for node, tolerances in moves.items():
        least = 1 / tolerances if tolerances else inf
        layers[node.origin.path] = max(least, layers.get(node.origin.path, 0))
    return results, layers
