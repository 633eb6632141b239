"""`lower`: a graph as a StableHLO module, for one batch size, target and type of real."""

from dataclasses import dataclass, field
from typing import get_args

from ..graph.errors import NetcError
from ..graph.graph import Graph
from ..graph.options import DType, Target
from . import assemble
from .stages import split, tile_size
from .targets import optimise


@dataclass(frozen=True)
class Module:
    """`@main` takes `graph.arguments` and returns `graph.results`, each in order."""

    text: str = field(repr=False)
    graph: Graph = field(repr=False)
    batch: int
    target: Target
    dtype: DType


def lower(graph: Graph, *, batch: int, target: Target = "portable", dtype: DType = "f32") -> Module:
    check_options(target, dtype)
    graph.check_batch(batch)
    tuned = optimise(graph, target)
    if target == "portable":
        text = assemble.whole(tuned, batch, dtype)
    else:
        stages = split(tuned)
        tile = tile_size(stages.examples) if target == "cpu" and tuned.independent else batch
        text = assemble.staged(tuned, stages, batch, tile, dtype)
    return Module(text, graph, batch, target, dtype)


def check_options(target: str, dtype: str) -> None:
    for what, given, known in (("target", target, Target), ("dtype", dtype, DType)):
        if given not in get_args(known):
            raise NetcError(f"no {what} is called {given}: {', '.join(get_args(known))}")
