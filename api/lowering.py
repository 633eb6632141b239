"""`Net.lower` and `Net.emit`"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..dsl.syntax import Syntax
from ..graph.errors import NetcError
from ..graph.graph import Graph
from ..graph.modes import Mode
from ..graph.optimizers import Method, Optimizer
from ..graph.options import Batch, DType, Target, choose
from .choices import whole

if TYPE_CHECKING:
    from ..lower import Module
    from .net import Net
    from .weights import Weights


def lower(
    net: Net,
    batch: Batch = 1,
    *,
    mode: Mode = "infer",
    target: Target = "portable",
    dtype: DType = "f32",
    optimizer: Optimizer | Method = "sgd",
    checksums: bool = False,
    weights: Weights | None = None,
    normalise: bool = True,
) -> Module:
    """The net as a StableHLO module, whose `text` is what `netc compile` writes.

    `weights` are embedded, and so is the normalisation that their file records, if `normalise`.
    """
    from ..lower import lower as lower_graph

    choose(target=(target, Target), dtype=(dtype, DType))
    if batch != "any":
        whole(batch=(batch, 1))
    graph = net.graph(mode, optimizer, checksums)
    if weights is not None:
        if mode != "infer":
            raise NetcError(f"only inference can embed its weights: mode {mode} takes new ones")
        graph = _standalone(net, graph, weights, dtype, normalise)
    return lower_graph(graph, batch=batch, target=target, dtype=dtype)


def _standalone(net: Net, graph: Graph, weights: Weights, dtype: DType, normalise: bool) -> Graph:
    from ..lower.deploy import embedding, normalising

    loaded = net.open_weights(weights, dtype)
    if normalise and loaded.preprocessing:
        graph = normalising(graph, loaded.preprocessing.mean, loaded.preprocessing.std)
    return embedding(graph, loaded.tensors)


def emit(
    net: Net,
    stage: str,
    *,
    mode: Mode = "infer",
    target: Target = "portable",
    optimizer: Optimizer | Method = "sgd",
    checksums: bool = False,
) -> str:
    """The net on its way to StableHLO: `ast`, `graph`, after a rewrite by its name, or `tuned`."""
    from ..graph.text import text_of

    choose(target=(target, Target))
    if stage == "ast":
        return "".join(line for item in net.source.module.items for line in _tree(item))
    passed: list[str] = []
    for name, graph in _stages(net.graph(mode, optimizer, checksums), target):
        if name == stage:
            return text_of(graph)
        passed.append(name)
    known = ", ".join(["ast", *passed])
    raise NetcError(f"target {target} has no stage {stage} before `stablehlo`, only {known}")


def _stages(graph: Graph, target: Target) -> Iterator[tuple[str, Graph]]:
    """A rewrite that runs again has a number: `simplify`, then `simplify.2`."""
    yield "graph", graph
    from ..lower.targets import REWRITES

    for done, rewrite in enumerate(REWRITES[target], 1):
        graph, turn = rewrite(graph), REWRITES[target][:done].count(rewrite)
        yield rewrite.__name__ + f".{turn}" * (turn > 1), graph
    yield "tuned", graph


def _tree(node: Syntax, depth: int = 0) -> Iterator[str]:
    leaves = [repr(x) for x in vars(node).values() if isinstance(x, str | int | float)]
    place = f"{node.span.line}:{node.span.column}"
    yield f"{'  ' * depth}{' '.join([type(node).__name__, *leaves])}  # {place}\n"
    for child in node.children():
        yield from _tree(child, depth + 1)
