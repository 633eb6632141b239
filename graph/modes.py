"""The graph of each mode: inference, gradients, and the whole training step.

    mode    arguments                                         results
    infer   inputs, params, state                             outputs
    grad    inputs, params, state, targets                    gradients, state, loss
    train   inputs, params, state, optimizer state, targets   params, state, optimizer state, loss

The rate, unless it is a constant, and then the random draws follow as further arguments.
Checksums, where asked for, follow as further results.
"""

from collections.abc import Mapping
from typing import Literal

from . import build as b
from .checksums import uses, with_checksums
from .errors import NetcError
from .graph import Graph, Result, ResultRole, declaration
from .node import Node, topological
from .optimizers import Optimizer, update
from .origin import at
from .primitives import Argument
from .program import Program
from .reverse import Backward, backward
from .types import Type
from .weights import Range

Mode = Literal["infer", "grad", "train"]


def graph_of(program: Program, mode: Mode, optimizer: Optimizer, checksums: bool = False) -> Graph:
    graph, derivation = derived(program, mode, optimizer)
    return with_checksums(graph, uses(graph, derivation)) if checksums else graph


def derived(program: Program, mode: Mode, optimizer: Optimizer) -> tuple[Graph, Backward]:
    """A mode's graph, and the backward pass that is part of it."""
    if mode == "infer":
        return inference(program), Backward({}, {})
    *state, loss = _forward_results(program)
    if not program.trainable:
        raise NetcError(f"{program.name} has no params to train")
    with at(loss.node.origin):
        derivation = backward({loss.node: b.constant(1)}, program.trainable)
    gradients = {param: derivation.cotangents[param] for param in program.trainable}
    if mode == "grad":
        results = [*_named("gradient", gradients), *state, loss]
        return _graph(program, program.targets + program.randoms, results), derivation

    rate = optimizer.lr or Argument("optimizer.rate", "rate", Type(()), range=Range(low=0))()
    moved, slots = update(optimizer, gradients, rate)
    params = {param: moved.get(param, param) for param in program.params}
    rates = (rate,) if isinstance(rate, Node) else ()
    results = [*_named("param", params), *state, *_named("optimizer", slots), loss]
    further = (*slots, *program.targets, *rates, *program.randoms)
    return _graph(program, further, results), derivation


def inference(program: Program) -> Graph:
    results = [Result(name, "output", node) for name, node in program.outputs.items()]
    needed = set(topological(program.outputs.values()))
    randoms = tuple(draw for draw in program.randoms if draw in needed)  # not the loss's own
    return _graph(program, randoms, results)


def objective(program: Program) -> Graph:
    """The forward half of `gradient`: the same arguments, and no gradients among the results."""
    return _graph(program, program.targets + program.randoms, _forward_results(program))


def gradient(program: Program) -> Graph:
    return graph_of(program, "grad", Optimizer())


def _forward_results(program: Program) -> list[Result]:
    loss = program.loss
    if loss is None:
        raise NetcError(
            f"{program.name} has no loss: declare one with `loss`, "
            "since only a net whose one output is a vector of two or more logits has a default. "
            "A net that ends in softmax gives probabilities, not logits"
        )
    with at(loss.origin):
        mean = b.batch_mean(loss) if loss.type.per_example else loss
    state = {old: program.updates.get(old, old) for old in program.state}
    return [*_named("state", state), Result("loss", "loss", mean)]


def _named(role: ResultRole, values: Mapping[Node, Node]) -> list[Result]:
    return [Result(declaration(argument).name, role, node) for argument, node in values.items()]


def _graph(program: Program, further: tuple[Node, ...], results: list[Result]) -> Graph:
    arguments = program.inputs + program.params + program.state + further
    return Graph(program.name, arguments, tuple(results), program.requirements)
