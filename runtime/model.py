"""A graph with its weights bound, to call at any batch size on the fastest path for the device."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from threading import Lock

import numpy as np

from ..graph import primitives as p
from ..graph.errors import NetcError
from ..graph.graph import Graph, declaration
from ..graph.node import Node
from ..graph.options import DType, Target, choose
from ..lower import assemble
from ..lower.bands import Phases
from ..lower.emit import element
from ..lower.hlo import NUMPY
from ..lower.stages import Stage, split, tile_size
from ..lower.targets import optimise
from ..lower.workspace import is_large, with_workspace
from . import engine
from .arrays import REAL_DTYPES
from .crew import Crew
from .engine import Array, Buffer, Device, Executable
from .plan import Plan

Values = dict[Node, Array | Buffer]
Known = Mapping[Node, Array | Buffer]
_Key = tuple[str, int, Device, bool]


class Model:
    """`model(*arrays)` takes the arguments that aren't bound, in order, and gives the results.

    Work on the bound arguments alone is done once, here. Independent examples run in pieces whose
    sizes are powers of two, so a few executables serve every batch size, and on a CPU each core
    takes its own share of the pieces. Sums over the batch are added in a fixed order.
    """

    def __init__(
        self,
        graph: Graph,
        bound: Mapping[str, Array],
        *,
        target: Target | None = None,
        dtype: DType = "f32",
        device: Device = None,
    ) -> None:
        self.device: Device = device or engine.default_device()
        self.target: Target = target or engine.tuned_target(self.device)
        self.dtype: DType = dtype
        choose(target=(self.target, Target), dtype=(dtype, DType))
        shared = {declaration(x).name: x for x in graph.arguments if not x.type.per_example}
        if unknown := sorted(bound.keys() - shared.keys()):
            raise NetcError(f"{graph.name} has no shared argument called {', '.join(unknown)}")

        self._graph = tuned = optimise(graph, self.target)
        self._free = [x for x in tuned.arguments if declaration(x).name not in bound]
        self._batch_sizes = [x for x in tuned.nodes if isinstance(x.op, p.BatchSize)]
        self._stages = stages = split(tuned, [shared[name] for name in bound])
        tile = tile_size(stages.examples) if self.target == "cpu" and tuned.independent else None
        self._plan = Plan(graph, stages.examples, tile, self.device)
        self._crew = Crew(engine.cores())
        self._executables: dict[_Key, Executable] = {}
        self._loading: dict[_Key, Lock] = {}

        values = _put({shared[name]: np.array(x) for name, x in bound.items()}, self.device)
        values |= self._run(stages.bind, values, self.device)
        needed = {x for s in (stages.prepare, stages.examples, stages.finish) for x in s.inputs}
        needed |= {result.node for result in tuned.results}
        self._bound = {self.device: {node: x for node, x in values.items() if node in needed}}

    def __call__(self, *arrays: Array) -> list[Array]:
        if len(arrays) != len(self._free):
            raise NetcError(f"{self._graph.name} takes {len(self._free)} arrays, not {len(arrays)}")
        with ExitStack() as call:
            return self._results(self._values(dict(zip(self._free, arrays, strict=True)), call))

    def _values(self, values: Values, call: ExitStack) -> Values:
        batch = next((len(array) for x, array in values.items() if x.type.per_example), 1)
        self._graph.check_batch(batch)
        phases = self._plan.phases if batch == 1 else None
        shares = [(engine.cpu_stream(0), range(1))] if phases else self._plan.shares(batch)
        device, _ = shares[0]

        values |= dict.fromkeys(self._batch_sizes, np.array(batch, REAL_DTYPES[self.dtype]))
        shared = {x: array for x, array in values.items() if not x.type.per_example}
        if device.platform == "cpu":  # one copy at most, however many runs read them
            values |= {x: engine.aligned(array) for x, array in shared.items()}
        else:
            values |= _put(shared, device)
        bound = self._bound_on(device)
        prepared = self._run(self._stages.prepare, bound | values, device, until=call)
        values |= _views(prepared) if shares[1:] or phases else prepared
        if phases:
            values |= self._in_bands(phases, values)
        elif self._graph.independent and (shares[1:] or batch not in self._plan.piece_sizes):
            values |= self._in_pieces(shares, values, batch)
        else:
            if not self._graph.independent:
                self._release_all_but(batch)
            values |= self._run_piece(bound | values, device, slice(0, batch))
        values |= bound
        return values | self._run(self._stages.finish, values, device)

    def _release_all_but(self, batch: int) -> None:
        for (name, size, *_), executable in list(self._executables.items()):
            if name == self._stages.examples.name and size != batch:
                executable.release()

    def _results(self, values: Values) -> list[Array]:
        """What this call made is handed over as it is. Anything else is copied."""
        nodes = [result.node for result in self._graph.results]
        taken = {*self._free, *self._bound[self.device], *self._stages.prepare.outputs}
        arrays: list[Array] = []
        for node, array in zip(nodes, engine.fetch([values[x] for x in nodes]), strict=True):
            arrays.append(array.copy() if node in taken else array)
            taken.add(node)
        return arrays

    def _in_pieces(self, shares: list[tuple[Device, range]], values: Values, batch: int) -> Values:
        rows = {
            x: np.empty(x.type.batched(batch), NUMPY[element(x.type.kind, self.dtype)])
            for x in self._stages.examples.outputs
            if x.type.per_example
        }

        def stream(device: Device, share: range) -> Values:
            known: Values = self._bound_on(device) | values
            sums: Values = {}
            for piece in self._plan.pieces(share):
                with ExitStack() as run:
                    made = self._run_piece(known, device, piece, run)
                    for x, array in rows.items():
                        array[piece] = made.pop(x)
                    _add_to(sums, made)
            return sums

        sums, *others = self._crew.each([partial(stream, *each) for each in shares])
        for other in others:
            _add_to(sums, other)
        return sums | rows

    def _run_piece(
        self, values: Values, device: Device, piece: slice, until: ExitStack | None = None
    ) -> Values:
        stage = self._stages.examples
        given = {x: values[x][piece] for x in stage.inputs if x.type.per_example}
        if device.platform == "cpu":
            given = {x: engine.aligned(array) for x, array in given.items()}
        return self._run(stage, values | given, device, piece.stop - piece.start, until)

    def _in_bands(self, phases: Phases, values: Values) -> Values:
        values = values | {x: engine.aligned(values[x]) for x in values if x.type.per_example}

        def run(stages: Sequence[Stage], core: int) -> None:
            device = engine.cpu_stream(core)
            known = ChainMap(self._bound_on(device), values)
            values.update(_views(self._run(stages[core], known, device)))

        self._crew.in_step([partial(run, x) for x in phases.stages], len(phases.stages[0]))
        return {
            x: np.concatenate([values[band] for band in bands], 1)
            if bands[1:]
            else values[bands[0]]
            for x, bands in phases.pieces.items()
        }

    def _run(
        self,
        stage: Stage,
        values: Known,
        device: Device,
        batch: int = 1,
        until: ExitStack | None = None,
    ) -> Values:
        """Outputs that are needed only `until` a block ends may be in memory that is used again."""
        if not stage.outputs:
            return {}
        inputs = [values[x] for x in stage.inputs]
        if until and device.platform == "cpu" and is_large(stage.outputs, batch):
            outputs = until.enter_context(self._executable(stage, batch, device, True).lend(inputs))
        else:
            outputs = self._executable(stage, batch, device, False).launch(inputs)
        return dict(zip(stage.outputs, outputs[-len(stage.outputs) :], strict=True))

    def _executable(self, stage: Stage, batch: int, device: Device, lends: bool) -> Executable:
        key = stage.name, batch, device, lends
        if key not in self._executables:
            with self._loading.setdefault(key, Lock()):
                if key not in self._executables:
                    self._executables[key] = self._load(stage, batch, device, lends)
        return self._executables[key]

    def _load(self, stage: Stage, batch: int, device: Device, lends: bool) -> Executable:
        if (
            stage is self._stages.examples
            and device != self.device
            and device != engine.cpu_stream(0)
        ):
            return self._executable(stage, batch, engine.cpu_stream(0), lends).on(device)
        tile = self._plan.tile or batch
        reuse = self.target == device.platform == "cpu" and batch <= tile
        whole = with_workspace(stage, batch) if reuse else stage
        text = assemble.alone(whole, batch, tile, self.dtype)
        options = self._plan.options(device, batch, once=stage is self._stages.bind)
        scratch = len(whole.outputs) - (0 if lends else len(stage.outputs))
        return Executable(text, device, options=options, scratch=scratch)

    def _bound_on(self, device: Device) -> Values:
        if device not in self._bound:
            self._bound[device] = _put(_views(self._bound[self.device]), device)
        return self._bound[device]


def _views(buffers: Values) -> Values:
    """Buffers on the CPU as arrays, which any of its streams can read."""
    return {node: np.asarray(x) for node, x in buffers.items()}


def _put(arrays: Values, device: Device) -> Values:
    return dict(zip(arrays, engine.put(list(arrays.values()), device), strict=True))


def _add_to(sums: Values, part: Values) -> None:
    """Add up sums over parts of the batch, in memory of their own."""
    with np.errstate(all="ignore"):  # an overflow is a result like any other
        for x, array in _views(part).items():
            if x in sums:
                sums[x] += array
            else:
                sums[x] = engine.aligned_copy(array)
