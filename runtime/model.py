"""A graph with its weights bound, to call at any batch size on the fastest path for the device."""

import platform
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from statistics import fmean
from threading import Lock

import numpy as np

from ..graph import primitives as p
from ..graph.cost import is_product, multiply_adds
from ..graph.errors import NetcError
from ..graph.graph import Graph, declaration
from ..graph.node import Node
from ..graph.options import DType, Target
from ..lower import assemble
from ..lower.bands import Phases, in_bands, products_in
from ..lower.emit import element
from ..lower.hlo import NUMPY
from ..lower.module import check_options
from ..lower.stages import Stage, split, tile_size
from ..lower.targets import optimise
from ..lower.workspace import workspace
from . import engine
from .arrays import REAL_DTYPES
from .crew import Crew
from .engine import Array, Buffer, Device, Executable

Values = dict[Node, Array | Buffer]
Known = Mapping[Node, Array | Buffer]

LARGEST_PIECE = 1024
TILES_IN_A_PIECE = 8
WORTH_A_POOL = 1 << 23
"""The multiply-adds at which an op gains from being spread over threads."""
MOST_BANDS = 4

COMPILER_OPTIONS: dict[str, dict[str, object]] = {
    "cpu": {"xla_cpu_prefer_vector_width": 512},
    "gpu": {"xla_gpu_deterministic_ops": True},
}
DOTS_BY_ONEDNN = {
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_REDUCE,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
    )
}
"""On x86-64. oneDNN packs weights faster than YNNPACK, which is the better at sharing out a dot."""
HUGE_PRODUCT = 1 << 28
RUN_ONCE = {"xla_backend_optimization_level": 0}
"""Optimising the machine code takes longer than one run would gain."""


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
        check_options(self.target, dtype)
        shared = {declaration(x).name: x for x in graph.arguments if not x.type.per_example}
        if unknown := sorted(bound.keys() - shared.keys()):
            raise NetcError(f"{graph.name} has no shared argument called {', '.join(unknown)}")
        self._mean_product = fmean([multiply_adds(x) for x in graph.nodes if is_product(x)] or [0])

        self._graph = graph = optimise(graph, self.target)
        self._free = [x for x in graph.arguments if declaration(x).name not in bound]
        self._batch_sizes = [x for x in graph.nodes if isinstance(x.op, p.BatchSize)]
        self._stages = stages = split(graph, [shared[name] for name in bound])
        tiled = self.target == "cpu" and graph.independent
        self._tile = tile_size(stages.examples) if tiled else None
        self._piece_sizes = _piece_sizes(stages.examples, self._tile)
        self._cores = engine.cores()
        self._crew = Crew(self._cores)
        self._executables: dict[tuple[str, int, Device], Executable] = {}
        self._loading: dict[tuple[str, int, Device], Lock] = {}

        values = _put({shared[name]: np.array(x) for name, x in bound.items()}, self.device)
        values |= self._run(stages.bind, values, self.device)
        needed = {x for s in (stages.prepare, stages.examples, stages.finish) for x in s.inputs}
        needed |= {result.node for result in graph.results}
        self._bound = {self.device: {node: x for node, x in values.items() if node in needed}}

    def __call__(self, *arrays: Array) -> list[Array]:
        if len(arrays) != len(self._free):
            raise NetcError(f"{self._graph.name} takes {len(self._free)} arrays, not {len(arrays)}")
        values: Values = dict(zip(self._free, arrays, strict=True))
        batch = next((len(array) for x, array in values.items() if x.type.per_example), 1)
        self._graph.check_batch(batch)
        phases = self._phases if batch == 1 else None
        plan = [(engine.cpu_stream(0), range(1))] if phases else self._plan(batch)
        device, _ = plan[0]

        values |= dict.fromkeys(self._batch_sizes, np.array(batch, REAL_DTYPES[self.dtype]))
        shared = {x: array for x, array in values.items() if not x.type.per_example}
        if device.platform == "cpu":  # one copy at most, however many runs read them
            values |= {x: engine.aligned(array) for x, array in shared.items()}
        else:
            values |= _put(shared, device)
        bound = self._bound_on(device)
        prepared = self._run(self._stages.prepare, bound | values, device)
        values |= _views(prepared) if plan[1:] or phases else prepared
        if phases:
            values |= self._in_bands(phases, values)
        elif self._graph.independent and (plan[1:] or batch not in self._piece_sizes):
            values |= self._in_pieces(plan, values, batch)
        else:
            values |= self._run_piece(bound | values, device, slice(0, batch))
        values |= bound
        values |= self._run(self._stages.finish, values, device)
        return self._results(values)

    def _results(self, values: Values) -> list[Array]:
        """What this call made is handed over as it is. Anything else is copied."""
        nodes = [result.node for result in self._graph.results]
        taken = {*self._free, *self._bound[self.device]}
        arrays: list[Array] = []
        for node, array in zip(nodes, engine.fetch([values[x] for x in nodes]), strict=True):
            arrays.append(array.copy() if node in taken else array)
            taken.add(node)
        return arrays

    def _plan(self, batch: int) -> list[tuple[Device, range]]:
        """Each stream, with its share of the batch: whole tiles, dealt out evenly."""
        if self._tile is None or self.device.platform != "cpu":
            return [(self.device, range(batch))]
        grain, heavy = self._tile, self._mean_product >= WORTH_A_POOL
        if heavy and all(x.type.per_example for x in self._stages.examples.outputs):
            grain = min(grain, -(-batch // self._cores))  # part of a tile beats an idle core
        tiles = -(-batch // grain)
        streams = min(self._cores, tiles)
        if 2 * streams <= self._cores and self._mean_product >= WORTH_A_POOL * streams:
            return [(self.device, range(batch))]
        edges = [min(tiles * n // streams * grain, batch) for n in range(streams + 1)]
        return [(engine.cpu_stream(n), range(edges[n], edges[n + 1])) for n in range(streams)]

    def _in_pieces(self, plan: list[tuple[Device, range]], values: Values, batch: int) -> Values:
        rows = {
            x: np.empty(x.type.batched(batch), NUMPY[element(x.type.kind, self.dtype)])
            for x in self._stages.examples.outputs
            if x.type.per_example
        }

        def stream(device: Device, share: range) -> Values:
            known = self._bound_on(device) | values

            def sums(piece: slice) -> Values:
                made = self._run_piece(known, device, piece)
                for x, array in rows.items():
                    array[piece] = made.pop(x)
                return made

            return _added(map(sums, _pieces(share, self._piece_sizes)))

        return _added(self._crew.each([partial(stream, *each) for each in plan])) | rows

    def _run_piece(self, values: Values, device: Device, piece: slice) -> Values:
        stage = self._stages.examples
        given = {x: values[x][piece] for x in stage.inputs if x.type.per_example}
        if device.platform == "cpu":
            given = {x: engine.aligned(array) for x, array in given.items()}
        return self._run(stage, values | given, device, piece.stop - piece.start)

    @cached_property
    def _phases(self) -> Phases | None:
        """How the cores share a single example, unless XLA's pool does it better."""
        cores = min(self._cores, MOST_BANDS)
        if cores == 1 or self._tile is None or self.device.platform != "cpu":
            return None
        stage = self._stages.examples
        by_pool = self._mean_product >= WORTH_A_POOL and _share_of_plain_dots(stage) > 0.8
        return None if by_pool else in_bands(stage, cores)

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

    def _run(self, stage: Stage, values: Known, device: Device, batch: int = 1) -> Values:
        if not stage.outputs:
            return {}
        outputs = self._executable(stage, batch, device).launch([values[x] for x in stage.inputs])
        return dict(zip(stage.outputs, outputs, strict=True))

    def _executable(self, stage: Stage, batch: int, device: Device) -> Executable:
        key = stage.name, batch, device
        if key not in self._executables:
            with self._loading.setdefault(key, Lock()):
                if key not in self._executables:
                    self._executables[key] = self._load(stage, batch, device)
        return self._executables[key]

    def _load(self, stage: Stage, batch: int, device: Device) -> Executable:
        if (
            stage is self._stages.examples
            and device != self.device
            and device != engine.cpu_stream(0)
        ):
            return self._executable(stage, batch, engine.cpu_stream(0)).on(device)
        tile = self._tile or batch
        reuse = self.target == device.platform == "cpu" and batch <= tile
        scratch = workspace(stage, batch) if reuse else ()
        stage = replace(stage, outputs=scratch + stage.outputs)
        text = assemble.alone(stage, batch, tile, self.dtype)
        options = COMPILER_OPTIONS.get(device.platform, {})
        shared_out = device == self.device and self._mean_product * batch >= HUGE_PRODUCT
        if (device.platform, platform.machine()) == ("cpu", "x86_64") and not shared_out:
            options = options | DOTS_BY_ONEDNN
        if stage is self._stages.bind and device.platform == "cpu":
            options = options | RUN_ONCE
        return Executable(text, device, options=options, scratch=len(scratch))

    def _bound_on(self, device: Device) -> Values:
        if device not in self._bound:
            self._bound[device] = _put(_views(self._bound[self.device]), device)
        return self._bound[device]


def _share_of_plain_dots(stage: Stage) -> float:
    """Of the multiply-adds. A product of two matrices is all that the pool spreads well."""
    plain = sum(
        multiply_adds(x) for x in stage.nodes if isinstance(x.op, p.Dot) and not x.op.paired[0]
    )
    return plain / max(sum(map(products_in, stage.nodes)), 1)


def _views(buffers: Values) -> Values:
    """Buffers on the CPU as arrays, which any of its streams can read."""
    return {node: np.asarray(x) for node, x in buffers.items()}


def _put(arrays: Values, device: Device) -> Values:
    return dict(zip(arrays, engine.put(list(arrays.values()), device), strict=True))


def _piece_sizes(examples: Stage, tile: int | None) -> list[int]:
    """From the largest down: a loop over several tiles, one tile, then smaller powers of two.

    There is no loop where a tile needs a workspace, since values inside one can't be results.
    """
    single = tile or LARGEST_PIECE
    sizes = [single >> halvings for halvings in range(single.bit_length())]
    return [tile * TILES_IN_A_PIECE, *sizes] if tile and not workspace(examples, tile) else sizes


def _pieces(share: range, sizes: Iterable[int]) -> Iterator[slice]:
    start = share.start
    for size in sizes:
        while start + size <= share.stop:
            yield slice(start, start + size)
            start += size


def _added(parts: Iterable[Values]) -> Values:
    """Sums over parts of the batch, added as they come."""
    rest = iter(parts)
    sums = next(rest)
    for part in rest:
        with np.errstate(all="ignore"):  # an overflow is a result like any other
            sums = {x: np.asarray(total) + np.asarray(part[x]) for x, total in sums.items()}
    return sums
