"""What is judged: each way in which a graph really runs."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..graph.graph import Graph
from ..lower import DType, Target, lower
from ..runtime.engine import Executable, tuned_target
from ..runtime.model import Model
from ..semantics.arrays import Array
from ..semantics.evaluate import Arguments


@dataclass(frozen=True)
class Subject:
    target: str
    path: str
    run: Callable[[Arguments], list[Array]]
    sha256: str | None = None


def module_subject(graph: Graph, text: str, target: str, device: Any) -> Subject:
    """The untouched `@main` of a module that has the graph's signature."""

    def run(arguments: Arguments) -> list[Array]:
        return Executable(text, device)(*(arguments[x.name] for x in graph.signature))

    return Subject(target, "@main", run, hashlib.sha256(text.encode()).hexdigest())


def model_subject(graph: Graph, target: Target, dtype: DType, device: Any) -> Subject:
    """The path of a call from Python, with its hoisted weights, tiles, remainder and streams."""
    infers = all(result.role == "output" for result in graph.results)
    bound = [x.name for x in graph.taking("param", "state")] if infers else []

    def run(arguments: Arguments) -> list[Array]:
        weights = {name: arguments[name] for name in bound}
        model = Model(graph, weights, target=target, dtype=dtype, device=device)
        return model(*(arguments[x.name] for x in graph.signature if x.name not in weights))

    return Subject(target, "model", run)


def shipped(
    graph: Graph, batch: int, target: Target | None, dtype: DType, device: Any
) -> list[Subject]:
    """The module of one target, or of both `portable` and the device's; and the device's model."""
    tuned = tuned_target(device)
    targets: Sequence[Target] = [target] if target else ["portable", tuned]
    subjects = [
        module_subject(graph, lower(graph, batch=batch, target=x, dtype=dtype).text, x, device)
        for x in targets
    ]
    return subjects + [model_subject(graph, tuned, dtype, device)] * (tuned in targets)
