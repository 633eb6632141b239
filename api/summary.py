"""What `netc check` tells of a net."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

from ..dsl import Diagnostic
from ..graph import modes
from ..graph.cost import multiply_adds
from ..graph.graph import Graph, declaration
from ..graph.node import Node
from ..graph.program import Program

if TYPE_CHECKING:
    from .net import Net


@dataclass(frozen=True)
class LayerSummary:
    """The counts include those of the layers inside. Those of an instance that is called several
    times are for all its calls, and stand at the first."""

    path: str
    block: str
    outputs: tuple[str, ...]
    parameters: int
    multiply_adds: int


@dataclass(frozen=True)
class Independence:
    independent: bool
    coupled_by: tuple[str, ...]
    """The layers whose sums over the batch flow back into the examples."""


@dataclass(frozen=True)
class Summary:
    net: str
    consts: dict[str, object]
    inputs: dict[str, str]
    outputs: dict[str, str]
    layers: tuple[LayerSummary, ...]
    parameters: int
    statistics: int
    multiply_adds: int
    """For one example, in inference."""
    modes: dict[str, Independence]
    """Only `infer`, for a net with no loss or no params."""
    warnings: tuple[Diagnostic, ...] = ()

    def to_dict(self) -> dict[str, object]:
        warnings = [warning.to_dict() for warning in self.warnings]
        return {**asdict(replace(self, warnings=())), "warnings": warnings}


def check(net: Net) -> Summary:
    """Layers, shapes, parameters, multiply-adds, warnings, and whether examples are independent."""
    summary = summarise(net.program(), net.program(training=True))
    return replace(summary, warnings=tuple(net.source.warnings()))


def summarise(program: Program, training: Program) -> Summary:
    graph = modes.inference(program)
    parameters = _totals((declaration(x).name, x.type.size) for x in program.params)
    work = _totals((node.origin.path, multiply_adds(node)) for node in graph.nodes)
    independence = {"infer": _independence(graph)}
    if training.loss is not None and training.trainable:
        # A derivative couples examples just where its function does, and an update never does.
        independence["grad"] = independence["train"] = _independence(modes.objective(training))
    parameter_count, all_work = parameters[""], work[""]
    return Summary(
        net=program.name,
        consts=dict(program.consts),
        inputs={declaration(x).name: str(x.type) for x in program.inputs},
        outputs={name: str(x.type) for name, x in program.outputs.items()},
        layers=tuple(
            LayerSummary(
                x.path, x.block, _types(x.outputs), parameters.pop(x.path, 0), work.pop(x.path, 0)
            )
            for x in program.layers
        ),
        parameters=parameter_count,
        statistics=sum(x.type.size for x in program.state),
        multiply_adds=all_work,
        modes=independence,
    )


def _totals(amounts: Iterable[tuple[str, int]]) -> Counter[str]:
    """Count each amount under its path, and under every path around that."""
    totals = Counter[str]()
    for path, amount in amounts:
        segments = path.split(".") if path and amount else []
        for depth in range(len(segments) + 1):
            totals[".".join(segments[:depth])] += amount
    return totals


def _types(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(str(node.type) for node in nodes)


def _independence(graph: Graph) -> Independence:
    paths = dict.fromkeys(node.origin.path or graph.name for node in graph.couplings)
    return Independence(graph.independent, tuple(paths))
