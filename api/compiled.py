"""The callables that a net compiles to: inference, gradients, and the training step."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import count
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from ..graph.errors import NetcError
from ..graph.graph import Graph, ResultRole
from ..graph.optimizers import is_finite
from ..graph.options import DType, Engine, Target
from ..graph.primitives import Argument, Role
from ..runtime.arrays import REAL_DTYPES, as_array, checked, is_traced
from ..runtime.memory import footprint
from ..runtime.weights import generator, initialise
from ..semantics import Array, denote
from .choices import whole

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
        self._dtype: DType = dtype
        self._bound = {name: np.array(x) for name, x in bound.items()}
        self._free = [x.name for x in graph.signature if x.name not in bound]
        self.taking = cache(graph.taking)
        self._footprint = footprint(graph, np.dtype(self.real).itemsize, engine != "reference")
        self._footprint.require(1)
        self._calls = count()
        self._traced_target: Target | None = None
        self._run: Callable[..., list[Array]]
        if engine == "reference":
            if device is not None:
                raise NetcError(f"the reference engine is numpy, and can't run on {device}")
            self.device, kept, free = "the denotation, in numpy float64", self._bound, self._free
            self._run = lambda *xs: denote(graph, kept | dict(zip(free, xs, strict=True)))
        else:
            from ..runtime.backend import backend

            chosen = backend(engine, device)
            facts = chosen.facts
            self._run = chosen.model(graph, bound, target, dtype)
            self._traced_target = (target or facts.target) if engine == "xla" else None
            self.device = f"{facts.description}, target {target or facts.target}"

    def checked(self, what: str, given: object, *roles: Role) -> dict[str, Array]:
        if not isinstance(given, Mapping):
            raise NetcError(f"{what} must be a dict of arrays, not {type(given).__name__}")
        return checked(what, self.taking(*roles), cast(Mapping[str, ArrayLike], given), self.real)

    def examples(
        self, positional: Sequence[ArrayLike], named: Mapping[str, ArrayLike], seed: int | None
    ) -> dict[str, Array]:
        """Inputs and targets, with the random draws of `seed`: by default, this call's number."""
        declared = self.taking("input", "target")
        arrays = checked("input", declared, by_name(declared, positional, named), self.real)
        batch = len(next(iter(arrays.values())))
        self._footprint.require(batch)
        seed = next(self._calls) if seed is None else seed
        whole(seed=(seed, 0))
        for x in self.taking("random"):
            draw = generator(seed, x.name).random(x.type.batched(batch), np.float32)
            arrays[x.name] = draw.astype(self.real, copy=False)
        return arrays

    def __call__(self, arguments: Mapping[str, Array]) -> list[Array]:
        values = [arguments[name] for name in self._free]
        if not any(type(x) is not np.ndarray and is_traced(x) for x in values):
            return self._run(*values)
        if not self._traced_target:
            raise NetcError("only a net that was compiled for the XLA engine runs inside jax.jit")
        if draws := self.taking("random"):
            raise NetcError(f"inside jax.jit, every call would have the same {draws[0].name}")
        from ..runtime.tracing import call_traced

        return call_traced(
            self.graph, {**self._bound, **arguments}, self._traced_target, self._dtype
        )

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
        declared = runner.taking("input")
        given = by_name(declared, inputs, named)
        if all(as_array(given[x.name]).ndim == x.type.rank for x in declared):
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
        return Gradients(gradients, state, _number(results[-1]))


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
        rates = runner.taking("rate")
        if bool(rates) != (lr is not None):
            raise NetcError("give lr once: to the Optimizer as a constant, or else to each step")
        if rates and not is_traced(lr) and not is_finite(lr):
            raise NetcError(f"lr must be a finite number, not {lr!r}")
        results = runner(
            runner.checked("weights", weights, "param", "state")
            | runner.checked("optimizer state", moments, "optimizer")
            | runner.checked("lr", {x.name: lr for x in rates}, "rate")
            | runner.examples(data, {}, seed)
        )
        moved = runner.named(results, "param", "state")
        return Step(moved, runner.named(results, "optimizer"), _number(results[-1]))


def _number(x: Array) -> Any:
    return x if is_traced(x) else float(x)


def by_name(
    declared: Sequence[Argument], positional: Sequence[ArrayLike], named: Mapping[str, ArrayLike]
) -> dict[str, ArrayLike]:
    """`np.savez(file, a, b)` names its arrays by their positions, and so they are taken."""
    names = [x.name for x in declared]
    unnamed = [f"arr_{n}" for n in range(len(named))]
    if not positional and set(named) == set(unnamed) - set(names):
        positional, named = [named[name] for name in unnamed], {}
    if len(positional) > len(names):
        raise NetcError(f"{len(positional)} arrays were given, for {', '.join(names)}")
    given = dict(zip(names, positional, strict=False))
    if twice := given.keys() & named.keys():
        raise NetcError(f"{', '.join(twice)} is given twice")
    return given | dict(named)


def given_examples(graph: Graph, values: Values, dtype: DType) -> dict[str, Array]:
    """All the inputs, and such targets as the user has."""
    inputs = graph.taking("input")
    given = (
        by_name(graph.taking("input", "target"), [], values)
        if isinstance(values, Mapping)
        else by_name(inputs, [values], {})
    )
    targets = tuple(x for x in graph.taking("target") if x.name in given)
    return checked("input", inputs + targets, given, REAL_DTYPES[dtype])
