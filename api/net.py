"""A loaded net, and all that can be done with it.

numpy and jax are imported by the methods that need them, so that checking a net stays quick.
"""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import dsl
from ..graph import modes
from ..graph.errors import NetcError
from ..graph.graph import Graph, declaration
from ..graph.modes import Mode
from ..graph.optimizers import Method, Optimizer
from ..graph.options import choose
from ..graph.origin import is_under
from ..graph.primitives import Argument
from ..graph.program import Program
from . import drawing, lowering, running, summary, training, verifying
from .choices import as_optimizer, whole
from .photos import read_photos
from .weights import configured_for, load_weights, open_weights, save_weights

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ..semantics import Array
    from .weights import Weights


def load(net: str | os.PathLike[str], /, **consts: object) -> Net:
    """Check a .net file, or a bundled net by its name. Keywords override its consts."""
    _need(net, str | os.PathLike, "a net's name or path")
    return Net(dsl.load(net if isinstance(net, str) else Path(net), consts))


def loads(text: str, /, **consts: object) -> Net:
    """Check a net's source text."""
    _need(text, str, "a net's source as text")
    return Net(dsl.loads(text, consts))


def _need(value: object, kind: Any, what: str) -> None:
    if not isinstance(value, kind):
        raise NetcError(f"expected {what}, not {type(value).__name__}")


class Net:
    def __init__(self, source: dsl.Source, frozen: Collection[str] = ()) -> None:
        self.source, self._frozen = source, tuple(frozen)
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
        return Net(self.source, self._frozen + paths)

    def thawed(self) -> Net:
        """The same net, with nothing frozen."""
        return Net(self.source) if self._frozen else self

    def program(self, training: bool = False) -> Program:
        if training not in self._programs:
            self._programs[training] = self.source.elaborate(training, self._frozen)
        return self._programs[training]

    def graph(
        self, mode: Mode = "infer", optimizer: Optimizer | Method = "sgd", checksums: bool = False
    ) -> Graph:
        choose(mode=(mode, Mode))
        return modes.graph_of(
            self.program(mode != "infer"), mode, as_optimizer(optimizer), checksums
        )

    check = summary.check
    draw = drawing.draw

    # Weights

    @property
    def weights(self) -> tuple[Argument, ...]:
        """The declarations of the params and then the state, in signature order."""
        return tuple(map(declaration, self.program().params + self.program().state))

    def init(self, seed: int = 0) -> dict[str, Array]:
        from ..runtime.weights import initialise

        whole(seed=(seed, 0))
        return initialise(self.weights, seed)

    configured_for = configured_for
    open_weights = open_weights
    load_weights = load_weights
    save_weights = save_weights

    # The two meanings

    def denote(self, weights: Weights, *inputs: ArrayLike, **named: ArrayLike) -> Any:
        """What the net means on these inputs, in float64."""
        return self.compile(weights, engine="reference")(*inputs, **named)

    lower = lowering.lower
    emit = lowering.emit

    # Running

    read_photos = read_photos
    compile = running.compile
    compile_grad = running.compile_grad
    compile_step = running.compile_step
    verify = verifying.verify
    draft_binding = verifying.draft_binding
    train = training.train
