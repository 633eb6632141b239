"""A loaded net, and all that can be done with it.

numpy and jax are imported by the methods that need them, so that checking a net stays quick.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
from . import lowering, verifying
from .choices import as_optimizer, check_running, choose
from .summary import Summary, summarise

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ..semantics import Array
    from .compiled import CompiledGradient, CompiledNet, CompiledStep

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

    def thawed(self) -> Net:
        """The same net, with nothing frozen."""
        return Net(self._source) if self._frozen else self

    def program(self, training: bool = False) -> Program:
        if training not in self._programs:
            self._programs[training] = self._source.elaborate(training, self._frozen)
        return self._programs[training]

    def graph(self, mode: Mode = "infer", optimizer: Optimizer | Method = "sgd") -> Graph:
        choose(mode=(mode, Mode))
        return modes.graph_of(self.program(mode != "infer"), mode, as_optimizer(optimizer))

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

    lower = lowering.lower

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

        dtype = check_running(engine, target, dtype)
        bound = self.load_weights(weights, dtype)
        return CompiledNet(Runner(self.graph(), bound, engine, target, dtype))

    def compile_grad(
        self, *, engine: Engine = "xla", target: Target | None = None, dtype: DType = "f32"
    ) -> CompiledGradient:
        from .compiled import CompiledGradient, Runner

        dtype = check_running(engine, target, dtype)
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

        dtype = check_running(engine, target, dtype)
        return CompiledStep(Runner(self.graph("train", optimizer), {}, engine, target, dtype))

    verify = verifying.verify
