"""A loaded net, and all that can be done with it.

numpy and jax are imported by the methods that need them, so that checking a net stays quick.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from .. import dsl
from ..graph import modes
from ..graph.errors import NetcError
from ..graph.graph import Graph, declaration
from ..graph.modes import Mode
from ..graph.optimizers import Method, Optimizer
from ..graph.options import DType, Engine, Target
from ..graph.origin import is_under
from ..graph.primitives import Argument
from ..graph.program import Program
from .summary import Summary, summarise

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ..lower import Module
    from ..semantics import Array
    from ..verify.report import Report
    from .compiled import CompiledGradient, CompiledNet, CompiledStep, Values

    Weights = Mapping[str, ArrayLike] | str | os.PathLike[str]
    """Arrays by name, or a safetensors file of them."""


def load(net: str | os.PathLike[str], /, **consts: object) -> Net:
    """Check a .net file, or a bundled net by its name. Keywords override its consts."""
    return Net(dsl.load(net if isinstance(net, str) else Path(net), consts))


def loads(text: str, /, **consts: object) -> Net:
    """Check a net's source text."""
    return Net(dsl.loads(text, consts))


class Net:
    def __init__(self, source: dsl.Source, frozen: Collection[str] = ()) -> None:
        self._source, self._frozen = source, tuple(frozen)
        self._programs: dict[bool, Program] = {}
        self.name = self.program().name
        self.consts = self.program().consts

    def __repr__(self) -> str:
        return f"<net {self.name}>"

    def freeze(self, *paths: str) -> Net:
        """The same net, in which training changes no param or statistic under these paths."""
        for path in paths:
            if not any(is_under(x.name, path) for x in self.weights):
                tops = dict.fromkeys(x.name.partition(".")[0] for x in self.weights)
                raise NetcError(f"{self.name} has no weights under {path}, only {', '.join(tops)}")
        return Net(self._source, self._frozen + paths)

    def program(self, training: bool = False) -> Program:
        if training not in self._programs:
            self._programs[training] = self._source.elaborate(training, self._frozen)
        return self._programs[training]

    def graph(self, mode: Mode = "infer", optimizer: Optimizer | Method = "sgd") -> Graph:
        _choose(mode=(mode, Mode))
        return modes.graph_of(self.program(mode != "infer"), mode, _optimizer(optimizer))

    def check(self) -> Summary:
        """Layers, shapes, parameters and multiply-adds, and whether examples are independent."""
        return summarise(self.program(), self.program(training=True))

    # Weights

    @property
    def weights(self) -> tuple[Argument, ...]:
        """The declarations of the params and then the state, in signature order."""
        return tuple(map(declaration, self.program().params + self.program().state))

    def init(self, seed: int = 0) -> dict[str, Array]:
        from ..runtime.weights import initialise

        return initialise(self.weights, seed)

    def load_weights(self, weights: Weights, dtype: DType = "f32") -> dict[str, Array]:
        """Check weights against the net, and put them in signature order."""
        from ..runtime.arrays import REAL_DTYPES, checked
        from ..runtime.weights import check_consts, read_weights

        if isinstance(weights, Mapping):
            return checked("weights", self.weights, weights, REAL_DTYPES[dtype])
        file = read_weights(weights)
        check_consts(weights, file, self.consts)
        return checked(f"weights in {weights}", self.weights, file.tensors, REAL_DTYPES[dtype])

    def save_weights(self, weights: Mapping[str, ArrayLike], path: str | os.PathLike[str]) -> None:
        import numpy as np

        from ..runtime.weights import write_weights

        wide = any(np.asarray(x).dtype == np.float64 for x in weights.values())
        tensors = self.load_weights(weights, "f64" if wide else "f32")
        write_weights(path, tensors, self.name, self.consts)

    # The two meanings

    def denote(self, weights: Weights, *inputs: ArrayLike, **named: ArrayLike) -> Any:
        """What the net means on these inputs, in float64."""
        return self.compile(weights, engine="reference")(*inputs, **named)

    def lower(
        self,
        batch: int = 1,
        *,
        mode: Mode = "infer",
        target: Target = "portable",
        dtype: DType = "f32",
        optimizer: Optimizer | Method = "sgd",
    ) -> Module:
        from ..lower import lower

        _choose(target=(target, Target), dtype=(dtype, DType))
        return lower(self.graph(mode, optimizer), batch=batch, target=target, dtype=dtype)

    # Running

    def compile(
        self,
        weights: Weights,
        *,
        engine: Engine = "xla",
        target: Target | None = None,
        dtype: DType = "f32",
    ) -> CompiledNet:
        """Inference with these weights, tuned for the device unless told a target."""
        from .compiled import CompiledNet, Runner

        dtype = _running(engine, target, dtype)
        bound = self.load_weights(weights, dtype)
        return CompiledNet(Runner(self.graph(), bound, engine, target, dtype))

    def compile_grad(
        self, *, engine: Engine = "xla", target: Target | None = None, dtype: DType = "f32"
    ) -> CompiledGradient:
        from .compiled import CompiledGradient, Runner

        dtype = _running(engine, target, dtype)
        return CompiledGradient(Runner(self.graph("grad"), {}, engine, target, dtype))

    def compile_step(
        self,
        optimizer: Optimizer | Method = "sgd",
        *,
        engine: Engine = "xla",
        target: Target | None = None,
        dtype: DType = "f32",
    ) -> CompiledStep:
        from .compiled import CompiledStep, Runner

        dtype = _running(engine, target, dtype)
        return CompiledStep(Runner(self.graph("train", optimizer), {}, engine, target, dtype))

    def verify(
        self,
        batch: int | None = None,
        *,
        mode: Mode = "infer",
        target: Target | None = None,
        dtype: DType = "f32",
        optimizer: Optimizer | Method = "sgd",
        weights: Weights | None = None,
        inputs: Values | None = None,
        seed: int = 0,
    ) -> Report:
        """Test that what would ship computes the denotation, on this device.

        What isn't given is drawn from `seed`. The batch is that of `inputs`, or else 4.
        """
        from ..verify.harness import Case, verify
        from .compiled import given_examples

        _running("xla", target, dtype)
        given = {} if inputs is None else given_examples(self.graph(mode), inputs, dtype)
        count = len(next(iter(given.values()))) if given else 4 if batch is None else batch
        if batch not in (None, count):
            raise NetcError(f"the input has {count} examples, but the batch is to be {batch}")
        _choose(mode=(mode, Mode))
        case = Case(
            program=self.program(mode != "infer"),
            training=self._source.elaborate(True) if self._frozen else self.program(True),
            mode=mode,
            optimizer=_optimizer(optimizer),
            batch=count,
            dtype=dtype,
            target=target,
            seed=seed,
            weights=None if weights is None else self.load_weights(weights, dtype),
            given=given,
        )
        return verify(case)


def _optimizer(choice: Optimizer | Method) -> Optimizer:
    return choice if isinstance(choice, Optimizer) else Optimizer(choice)


def _running(engine: Engine, target: Target | None, dtype: DType) -> DType:
    """Check the options, and give the type that reals will have."""
    _choose(engine=(engine, Engine), target=(target or "portable", Target), dtype=(dtype, DType))
    return "f64" if engine == "reference" else dtype


def _choose(**options: tuple[object, object]) -> None:
    for name, (value, choices) in options.items():
        if value not in get_args(choices):
            raise NetcError(f"{name} can't be {value!r}: choose {', '.join(get_args(choices))}")
