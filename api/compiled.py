"""The callables that a net compiles to: inference, gradients, and the training step."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..graph.errors import NetcError
from ..graph.graph import Graph, ResultRole
from ..graph.options import DType, Engine, Target
from ..graph.primitives import Argument, Role
from ..runtime.arrays import REAL_DTYPES, checked
from ..runtime.weights import generator, initialise
from ..semantics import Array, denote

Values = ArrayLike | Mapping[str, ArrayLike]
"""One array, or several by name."""


class Runner:
    """A graph on an engine, with some arguments bound."""

    def __init__(
        self,
        graph: Graph,
        bound: Mapping[str, Array],
        engine: Engine,
        target: Target | None,
        dtype: DType,
        device: str | None = None,
    ) -> None:
        self.graph, self.real = graph, REAL_DTYPES[dtype]
        self._free = [x.name for x in graph.signature if x.name not in bound]
        self._calls = count()
        self._run: Callable[..., list[Array]]
        if engine == "reference":
            self.device = "the denotation, in numpy float64"
            kept = {name: np.array(x) for name, x in bound.items()}
            self._run = lambda *xs: denote(graph, kept | dict(zip(self._free, xs, strict=True)))
        else:
            from ..runtime.backend import backend

            chosen = backend(engine, device)
            self._run = chosen.model(graph, bound, target, dtype)
            self.device = f"{chosen.facts.description}, target {target or chosen.facts.target}"

    def checked(self, what: str, given: Mapping[str, ArrayLike], *roles: Role) -> dict[str, Array]:
        return checked(what, self.graph.taking(*roles), given, self.real)

    def examples(
        self, positional: Sequence[ArrayLike], named: Mapping[str, ArrayLike], seed: int | None
    ) -> dict[str, Array]:
        """Inputs and targets, with the random draws of `seed`: by default, this call's number."""
        declared = self.graph.taking("input", "target")
        arrays = checked("input", declared, by_name(declared, positional, named), self.real)
        batch = len(next(iter(arrays.values())))
        seed = next(self._calls) if seed is None else seed
        for x in self.graph.taking("random"):
            draw = generator(seed, x.name).random(x.type.batched(batch), np.float32)
            arrays[x.name] = draw.astype(self.real, copy=False)
        return arrays

    def __call__(self, arguments: Mapping[str, Array]) -> list[Array]:
        return self._run(*(arguments[name] for name in self._free))

    def named(self, results: Sequence[Array], *roles: ResultRole) -> dict[str, Array]:
        pairs = zip(self.graph.results, results, strict=True)
        return {result.name: value for result, value in pairs if result.role in roles}


class _Compiled:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.device = runner.device
        """What it runs on, in words."""


class CompiledNet(_Compiled):
    def __call__(self, /, *inputs: ArrayLike, **named: ArrayLike) -> Any:
        """The net's output, or a tuple of several."""
        first, *rest = self.outputs(*inputs, **named).values()
        return (first, *rest) if rest else first

    def outputs(self, /, *inputs: ArrayLike, **named: ArrayLike) -> dict[str, Array]:
        """The outputs by name. An example without a batch axis gets its outputs without one."""
        runner = self._runner
        results = runner(runner.examples(inputs, named, None))
        declared = runner.graph.taking("input")
        given = by_name(declared, inputs, named)
        if all(np.ndim(given[x.name]) == x.type.rank for x in declared):
            pairs = zip(results, runner.graph.results, strict=True)
            results = [x[0] if result.node.type.per_example else x for x, result in pairs]
        return runner.named(results, "output")


class Gradients(NamedTuple):
    gradients: dict[str, Array]
    """Of the mean loss, for each param that isn't frozen."""
    state: dict[str, Array]
    """The new running statistics."""
    loss: float


class CompiledGradient(_Compiled):
    def __call__(
        self, weights: Mapping[str, ArrayLike], *data: ArrayLike, seed: int | None = None
    ) -> Gradients:
        """`data` is the net's inputs and then the loss's targets."""
        runner = self._runner
        arguments = runner.checked("weights", weights, "param", "state")
        results = runner(arguments | runner.examples(data, {}, seed))
        gradients, state = runner.named(results, "gradient"), runner.named(results, "state")
        return Gradients(gradients, state, float(results[-1]))


class Step(NamedTuple):
    weights: dict[str, Array]
    moments: dict[str, Array]
    """The optimizer's state."""
    loss: float
    """Before the step."""


class CompiledStep(_Compiled):
    def init(self) -> dict[str, Array]:
        """The optimizer's state before the first step."""
        return initialise(self._runner.graph.taking("optimizer"), seed=0)

    def __call__(
        self,
        weights: Mapping[str, ArrayLike],
        moments: Mapping[str, ArrayLike],
        *data: ArrayLike,
        lr: float | None = None,
        seed: int | None = None,
    ) -> Step:
        """`data` is the net's inputs and then the loss's targets."""
        runner = self._runner
        rates = runner.graph.taking("rate")
        if bool(rates) != (lr is not None):
            raise NetcError("give lr once: to the Optimizer as a constant, or else to each step")
        results = runner(
            runner.checked("weights", weights, "param", "state")
            | runner.checked("optimizer state", moments, "optimizer")
            | runner.checked("lr", {x.name: np.float64(lr) for x in rates}, "rate")
            | runner.examples(data, {}, seed)
        )
        moved = runner.named(results, "param", "state")
        return Step(moved, runner.named(results, "optimizer"), float(results[-1]))


def by_name(
    declared: Sequence[Argument], positional: Sequence[ArrayLike], named: Mapping[str, ArrayLike]
) -> dict[str, ArrayLike]:
    names = [x.name for x in declared]
    if len(positional) > len(names):
        raise NetcError(f"{len(positional)} arrays were given, for {', '.join(names)}")
    given = dict(zip(names, positional, strict=False))
    if twice := given.keys() & named.keys():
        raise NetcError(f"{', '.join(twice)} is given twice")
    return given | dict(named)


def given_examples(graph: Graph, values: Values, dtype: DType) -> dict[str, Array]:
    """All the inputs, and such targets as the user has."""
    inputs = graph.taking("input")
    given = dict(values) if isinstance(values, Mapping) else by_name(inputs, [values], {})
    targets = tuple(x for x in graph.taking("target") if x.name in given)
    return checked("input", inputs + targets, given, REAL_DTYPES[dtype])
