"""What is to be verified, and the graphs and arguments that this comes to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..graph import modes
from ..graph.graph import Graph
from ..graph.optimizers import Optimizer
from ..graph.program import Program
from ..lower import DType, Target
from ..lower.deploy import normalising
from ..runtime.memory import footprint, require
from ..semantics.arrays import Array
from ..semantics.evaluate import Arguments
from . import probe
from .batch import working_set
from .clamps import clear_kinks
from .foreign.bind import Bound
from .tiles import denoted


@dataclass(frozen=True)
class Case:
    program: Program
    """The net, as elaborated for `mode`."""
    training: Program
    """The net in training with nothing frozen, in which the probe's statistics are calibrated."""
    mode: modes.Mode = "infer"
    optimizer: Optimizer = field(default_factory=Optimizer)
    batch: int = 4
    dtype: DType = "f32"
    target: Target | None = None
    seed: int = 0
    weights: Arguments | None = None
    given: Arguments = field(default_factory=dict[str, Array])
    """The user's own inputs and targets."""
    checksums: bool = False
    foreign: Bound | None = None
    """A module to judge, in place of netc's own."""
    normalisation: tuple[Sequence[float], Sequence[float]] | None = None
    """The mean and the deviation with which that module prepares its pixels, if it does."""
    locate: bool | None = None
    """Whether to look inside modules. By default, inside those that fail."""
    sources: Mapping[str, str] = field(default_factory=dict[str, str])
    """The text of each file of the net."""

    def graph(self, optimizer: Optimizer) -> Graph:
        """With the results that the module under test has."""
        graph = self._whole_graph(optimizer)
        return self.foreign.binding.restricted(graph) if self.foreign else graph

    def _whole_graph(self, optimizer: Optimizer) -> Graph:
        graph = modes.graph_of(self.program, self.mode, optimizer, self.checksums)
        return normalising(graph, *self.normalisation) if self.normalisation else graph

    def unreturned(self) -> list[str]:
        """The results that the module under test doesn't have."""
        if not self.foreign:
            return []
        returned = {link.value for link in self.foreign.binding.results}
        return [x.name for x in self._whole_graph(self.optimizer).results if x.name not in returned]

    def forward_graph(self) -> Graph:
        """Without gradients."""
        if self.mode == "infer":
            return without_checksums(self.graph(self.optimizer))
        return modes.objective(self.program)

    def check_memory(self) -> None:
        graph = without_checksums(self.graph(self.optimizer))
        footprint(graph, 4, compiled=True).require(self.batch)
        what = f"verifying {graph.name} at a batch of {self.batch:,}"
        require(working_set(graph, self.batch), what)

    def forward_arguments(self) -> dict[str, Array]:
        forward = self.forward_graph()
        forward.check_batch(self.batch)
        arguments = probe.draw_reaching(forward, self.batch, self.seed, self.given)
        if self.weights is not None:
            return arguments | dict(self.weights)
        arguments |= probe.draw_weights(self.training, self.seed, self.given)
        if self.mode != "infer":
            arguments |= probe.unsettled_state(forward, arguments, self.seed)
            clear_kinks(forward, arguments)
        return arguments

    def trials(self, arguments: Arguments) -> Iterator[tuple[str, Graph, dict[str, Array]]]:
        """Each graph to judge, with a label and the arguments that it takes beyond these."""
        if self.mode != "train":
            yield "", self.graph(self.optimizer), {}
            return
        backward = modes.gradient(self.program)
        results = zip(backward.results, denoted(backward, arguments), strict=True)
        gradients: dict[str, Array] = {
            x.name: value[0] for x, value in results if x.role == "gradient"
        }
        norm = float(np.sqrt(sum(np.vdot(g, g) for g in gradients.values())))
        for label, optimizer in self._optimizers(norm):
            graph, limit = self.graph(optimizer), optimizer.clip
            factor = limit / norm if limit is not None and limit < norm else 1
            clipped = {name: factor * g for name, g in gradients.items()}
            yield label, graph, probe.draw_optimizer(graph, arguments, clipped, self.seed)

    def _optimizers(self, norm: float) -> Iterator[tuple[str, Optimizer]]:
        """A constant of the module may hide a fault, so netc also judges modules with others.

        A small rate hides the step in the rounding of θ′, and a limit hides one side of clipping.
        """
        clip, free = self.optimizer.clip, replace(self.optimizer, lr=None)
        sides = ", clipping", ", not clipping"
        two_sided = clip is not None and 0 < norm < np.inf
        yield sides[norm < clip] if clip and two_sided else "", self.optimizer
        if self.foreign:
            return
        if free != self.optimizer:
            yield ", the rate as an argument", free
        if clip and two_sided:
            moved = norm / 2 if norm < clip else 2 * norm
            yield f"{sides[norm >= clip]} (limit moved to {moved:.3g})", replace(free, clip=moved)


def without_checksums(graph: Graph) -> Graph:
    """A checksum is rounding noise, so it has a threshold of its own and no denotation to meet."""
    return replace(graph, results=tuple(x for x in graph.results if x.role != "checksum"))
