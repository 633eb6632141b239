"""A graph with its weights bound, to call at any batch size on the fastest path for the device."""

import platform
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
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
from ..lower.bands import Phases, in_bands
from ..lower.module import check_options
from ..lower.stages import Stage, split, tile_size
from ..lower.targets import optimise
from ..lower.workspace import workspace
from . import engine
from .arrays import REAL_DTYPES
from .engine import Array, Buffer, Device, Executable

Values = dict[Node, Array | Buffer]

LARGEST_PIECE = 1024
TILES_IN_A_PIECE = 8
WORTH_A_POOL = 1 << 24
"""The multiply-adds at which an op gains from being spread over threads."""
MOST_BANDS = 4

COMPILER_OPTIONS: dict[str, dict[str, object]] = {
    "cpu": {"xla_cpu_prefer_vector_width": 512},
    "gpu": {"xla_gpu_deterministic_ops": True},
}
if platform.machine() == "x86_64":  # dots then go to oneDNN's kernel, which packs weights faster
    COMPILER_OPTIONS["cpu"]["xla_cpu_experimental_ynn_fusion_type"] = (
        "LIBRARY_FUSION_TYPE_REDUCE,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
    )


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
        self._threads = ThreadPoolExecutor(self._cores, "netc-stream")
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
        (device, share), *others = self._plan(batch)

        values |= dict.fromkeys(self._batch_sizes, np.array(batch, REAL_DTYPES[self.dtype]))
        shared = {x: array for x, array in values.items() if not x.type.per_example}
        if device.platform == "cpu":  # one copy at most, however many runs read them
            values |= {x: engine.aligned(array) for x, array in shared.items()}
        else:
            values |= _put(shared, device)
        bound = self._bound_on(device)
        prepared = self._run(self._stages.prepare, bound | values, device)
        phases = self._phases if batch == 1 and device != self.device else None
        values |= _views(prepared) if others or phases else prepared
        if phases:
            values |= self._in_bands(phases, values)
        elif self._graph.independent:
            running = [self._threads.submit(self._stream, values, *other) for other in others]
            first = self._stream(values, device, share)
            values |= _combined([first, *(other.result() for other in running)])
        else:
            values |= self._run(self._stages.examples, bound | values, device, batch)
        values |= bound
        values |= self._run(self._stages.finish, values, device)
        return engine.fetch([values[result.node] for result in self._graph.results])

    def _plan(self, batch: int) -> list[tuple[Device, range]]:
        """Each stream, with its share of the batch: whole tiles, dealt out evenly."""
        if self._tile is None or self.device.platform != "cpu":
            return [(self.device, range(batch))]
        tiles = -(-batch // self._tile)
        streams = min(self._cores, tiles)
        if 2 * streams <= self._cores and self._mean_product >= WORTH_A_POOL * streams:
            return [(self.device, range(batch))]
        edges = [min(tiles * n // streams * self._tile, batch) for n in range(streams + 1)]
        return [(engine.cpu_stream(n), range(edges[n], edges[n + 1])) for n in range(streams)]

    def _stream(self, values: Values, device: Device, share: range) -> Values:
        stage = self._stages.examples
        values = self._bound_on(device) | values

        def run(piece: slice) -> Values:
            rows = {x: values[x][piece] for x in stage.inputs if x.type.per_example}
            if device.platform == "cpu":
                rows = {x: engine.aligned(array) for x, array in rows.items()}
            return self._run(stage, values | rows, device, piece.stop - piece.start)

        return _combined(map(run, _pieces(share, self._piece_sizes)))

    @cached_property
    def _phases(self) -> Phases | None:
        """How the cores share a single example."""
        cores = min(self._cores, MOST_BANDS)
        return in_bands(self._stages.examples, cores) if cores > 1 else None

    def _in_bands(self, phases: Phases, values: Values) -> Values:
        values = values | {x: engine.aligned(values[x]) for x in values if x.type.per_example}

        def run(stage: Stage, core: int) -> Values:
            device = engine.cpu_stream(core)
            return _views(self._run(stage, self._bound_on(device) | values, device))

        for first, *others in phases.stages:
            running = [self._threads.submit(run, x, core) for core, x in enumerate(others, 1)]
            for made in [run(first, 0), *(other.result() for other in running)]:
                values |= made
        return {
            x: np.concatenate([values[band] for band in bands], 1)
            if bands[1:]
            else values[bands[0]]
            for x, bands in phases.pieces.items()
        }

    def _run(self, stage: Stage, values: Values, device: Device, batch: int = 1) -> Values:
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
        options = COMPILER_OPTIONS.get(device.platform)
        return Executable(text, device, options=options, scratch=len(scratch))

    def _bound_on(self, device: Device) -> Values:
        if device not in self._bound:
            self._bound[device] = _put(_views(self._bound[self.device]), device)
        return self._bound[device]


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


def _combined(parts: Iterable[Values]) -> Values:
    """The outputs for consecutive examples as one: rows concatenate, and sums add as they come."""
    rest = iter(parts)
    first = next(rest)
    sums = {x: value for x, value in first.items() if not x.type.per_example}
    rows = {x: [value] for x, value in first.items() if x.type.per_example}
    for part in rest:
        with np.errstate(all="ignore"):  # an overflow is a result like any other
            sums = {x: np.asarray(total) + np.asarray(part[x]) for x, total in sums.items()}
        for x, earlier in rows.items():
            earlier.append(part[x])
    return sums | {x: np.concatenate(each) if each[1:] else each[0] for x, each in rows.items()}
