"""The side of training that holds the weights on the devices, and steps and evaluates them."""

# pyright: reportMissingTypeStubs=false, reportUnknownMemberType=false
# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false

from collections.abc import Mapping
from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxlib import xla_client

from ..dsl import Source
from ..graph import build as b
from ..graph import primitives as p
from ..graph.errors import NetcError
from ..graph.graph import Graph, Result
from ..graph.guard import KEPT, GuardedStep, Outcome, guarded_step
from ..graph.modes import objective
from ..graph.node import Node
from ..graph.optimizers import Optimizer
from ..graph.options import DType
from ..graph.program import Program
from ..graph.types import REAL, Index
from ..runtime import engine
from ..runtime.engine import Array, Buffer, Device
from ..runtime.model import Model
from ..runtime.sharded import Sharded, Team
from ..runtime.xla import Xla


@dataclass(frozen=True)
class Job:
    """All that a worker is made from, in a form that can be sent to another process."""

    source: Source
    frozen: tuple[str, ...]
    optimizer: Optimizer
    batch: int
    """The whole batch, of all devices together."""
    dtype: DType = "f32"
    checksums: bool = True
    classifies: bool = False
    """Whether a real target holds the probabilities of classes."""
    device: str | None = None
    devices: int = 1
    """Of each process."""

    def step(self) -> GuardedStep:
        program = self.source.elaborate(True, self.frozen)
        return guarded_step(program, replace(self.optimizer, lr=None), self.dtype, self.checksums)


class Disagreement(NetcError):
    """Some devices applied a step that others refused."""


class Worker:
    """One CPU runs a step as `net.compile` would, with a stream on each core. Anything else runs
    it as one executable, to which the weights' buffers are donated."""

    def __init__(self, job: Job, devices: list[Device] | None = None) -> None:
        devices = devices or _local_devices(job)
        self._step = job.step()
        graph = self._step.graph
        self._kept = [x.name for x in graph.results if x.role in KEPT]
        self._values: dict[str, Array | Buffer] = {}
        self._team = Team(devices)
        local = Xla(job.device).device
        self._description = engine.describe(local)
        self.run = (
            Model(graph, {}, dtype=job.dtype, device=local)
            if len(devices) == 1 and local.platform == "cpu"
            else Sharded(graph, job.batch, job.dtype, self._team, self._kept)
        )
        self._scoring = _scoring(job.source.elaborate(False), job.classifies)
        self._score = Model(self._scoring, {}, dtype=job.dtype, device=local)

    def describe(self) -> str:
        count = len(self._team.devices)
        return self._description if count == 1 else f"{count} devices, each {self._description}"

    def load(self, values: Mapping[str, Array]) -> None:
        """Copies, since a CPU's buffer may be its array's own memory, and is donated."""
        self._values = {name: np.array(values[name]) for name in self._kept}

    def values(self) -> dict[str, Array]:
        """The params, the state and the optimizer's state."""
        return {name: np.array(x) for name, x in self._values.items()}

    def step(self, batch: Mapping[str, Array]) -> Outcome:
        """`batch` has this process's examples, and the rate."""
        given = self._values | dict(batch)
        arguments = [given[x.name] for x in self._step.graph.signature]
        if isinstance(self.run, Sharded):
            results, unanimous = self.run(*arguments)
        else:
            results, unanimous = self.run(*arguments), True
        *kept, report = results
        self._values = dict(zip(self._kept, kept, strict=True))
        if not unanimous:
            raise Disagreement("a checksum tripped on some devices, after their sums were joined")
        return self._step.outcome(np.asarray(report))

    def score(self, batch: Mapping[str, Array]) -> list[float]:
        """The examples' mean loss in inference, and their accuracy if there is one."""
        given = self._values | dict(batch)
        arrays = (np.asarray(given[x.name]) for x in self._scoring.signature)
        return [float(x) for x in self._score(*arrays)]

    def gather(self, vector: Array) -> Array:
        """A row for each process."""
        return vector[None]

    def leave(self) -> None:
        """Called by all processes at the same point, once there is no more to do together."""


def _local_devices(job: Job) -> list[Device]:
    first = Xla(job.device).device
    if first.platform not in ("cpu", "gpu"):
        raise NetcError(f"training runs on cpu or gpu, not on {job.device}")
    found = list(jax.local_devices(backend=first.platform))
    if first.platform == "cpu" and job.devices > len(found):  # jax's own are fixed at its start
        found = list(xla_client.make_cpu_client(num_devices=job.devices).local_devices())
    return first_devices(found, job.devices)


def first_devices(found: list[Device], count: int) -> list[Device]:
    if count > len(found):
        raise NetcError(f"{count} devices are wanted, and this machine has {len(found)}")
    return found[:count]


def _scoring(program: Program, classifies: bool) -> Graph:
    graph = objective(program)
    results = [x for x in graph.results if x.role == "loss"]
    if (hits := _hits(program, classifies)) is not None:
        share = b.sum_all(p.Convert()(hits)) / hits.type.size
        results.append(Result("accuracy", "output", b.batch_mean(share)))
    return replace(graph, results=tuple(results))


def _hits(program: Program, classifies: bool) -> Node | None:
    """Where the likeliest class is the label, for a net with one target and an output to match."""
    if len(program.targets) != 1:
        return None
    (target,) = program.targets
    if classifies and target.type.kind == REAL:
        target = p.ArgMax(0)(target)
    if not isinstance(kind := target.type.kind, Index):
        return None
    for output in program.outputs.values():
        for axis, shape in (
            (target.rank, (*target.shape, kind.size)),
            (0, (kind.size, *target.shape)),
        ):
            if output.shape == shape and output.type.kind == REAL:
                return b.compare("eq", p.ArgMax(axis)(output), target)
    return None
