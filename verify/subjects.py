"""What is judged: each way in which a graph really runs."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..graph.graph import Graph
from ..lower import DType, Target, lower
from ..runtime.backend import Backend
from ..semantics.arrays import Array
from ..semantics.evaluate import Arguments, batch_of
from .foreign.binding import Binding


@dataclass(frozen=True)
class Code:
    """A module's text, and how its `@main` meets the graph."""

    text: str
    binding: Binding


@dataclass(frozen=True)
class Subject:
    target: str
    path: str
    run: Callable[[Arguments], list[Array]]
    sha256: str | None = None
    code: Code | None = None
    """What `run` runs, if that is one module, and so can be looked into."""


def module_subject(
    graph: Graph, text: str, target: str, backend: Backend, binding: Binding | None = None
) -> Subject:
    """The untouched `@main` of a module: by default, of one that has the graph's signature."""
    code = Code(text, binding or Binding.identity(graph))

    def run(arguments: Arguments) -> list[Array]:
        main = backend.load(text)
        returned = main(*code.binding.feed(arguments, main.arguments))
        return code.binding.read(graph, batch_of(graph, arguments), returned)

    return Subject(target, "@main", run, hashlib.sha256(text.encode()).hexdigest(), code)


def model_subject(graph: Graph, target: Target, dtype: DType, backend: Backend) -> Subject:
    """The path of a call from Python, with its hoisted weights, tiles, remainder and streams."""
    infers = graph.results[0].role == "output"
    bound = [x.name for x in graph.taking("param", "state")] if infers else []

    def run(arguments: Arguments) -> list[Array]:
        weights = {name: arguments[name] for name in bound}
        model = backend.model(graph, weights, target, dtype)
        return model(*(arguments[x.name] for x in graph.signature if x.name not in weights))

    return Subject(target, "model", run)


def shipped(
    graph: Graph, batch: int, target: Target | None, dtype: DType, backend: Backend
) -> list[Subject]:
    """The module of one target, or of both `portable` and the device's; and the device's model."""
    tuned = backend.facts.target
    both: dict[Target, None] = {"portable": None, tuned: None}
    targets: Sequence[Target] = [target] if target else list(both)
    subjects = [
        module_subject(graph, lower(graph, batch=batch, target=x, dtype=dtype).text, x, backend)
        for x in targets
    ]
    return subjects + [model_subject(graph, tuned, dtype, backend)] * (tuned in targets)
