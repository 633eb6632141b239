"""A graph with its weights bound, to call at any batch size on the fastest path for the device."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Lock

import numpy as np

from ..graph import primitives as p
from ..graph.errors import NetcError
from ..graph.graph import Graph, declaration
from ..graph.node import Node
from ..lower import DType, Target, assemble
from ..lower.hlo import NUMPY
from ..lower.module import check_options
from ..lower.stages import Stage, split, tile_size
from ..lower.targets import optimise
from . import engine
from .engine import Array, Buffer, Device, Executable

Values = dict[Node, Array | Buffer]

LARGEST_PIECE = 1024
TILES_IN_A_PIECE = 4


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

        self._graph = graph = optimise(graph, self.target)
        self._free = [x for x in graph.arguments if declaration(x).name not in bound]
        self._batch_sizes = [x for x in graph.nodes if isinstance(x.op, p.BatchSize)]
        self._stages = stages = split(graph, [shared[name] for name in bound])
        tiled = self.target == "cpu" and graph.independent
        self._tile = tile_size(stages.examples) if tiled else None
        self._streams = engine.cores() if tiled and self.device.platform == "cpu" else 1
        self._threads = ThreadPoolExecutor(self._streams, "netc-stream")
        self._executables: dict[tuple[str, int, bool], Executable] = {}
        self._compiling = Lock()

        values: Values = {
            shared[name]: engine.put(np.array(array), self.device) for name, array in bound.items()
        }
        values |= self._run(stages.bind, values)
        needed = {x for s in (stages.prepare, stages.examples, stages.finish) for x in s.inputs}
        needed |= {result.node for result in graph.results}
        self._bound: Values = {node: x for node, x in values.items() if node in needed}

    def __call__(self, *arrays: Array) -> list[Array]:
        if len(arrays) != len(self._free):
            raise NetcError(f"{self._graph.name} takes {len(self._free)} arrays, not {len(arrays)}")
        given = dict(zip(self._free, arrays, strict=True))
        batch = next((len(array) for x, array in given.items() if x.type.per_example), 1)
        self._graph.check_batch(batch)

        values = self._bound | given
        values |= dict.fromkeys(self._batch_sizes, np.array(batch, NUMPY[self.dtype]))
        values |= self._run(self._stages.prepare, values)
        if self._graph.independent:
            values |= self._run_in_pieces(values, batch)
        else:
            values |= self._run(self._stages.examples, values, batch)
        values |= self._run(self._stages.finish, values)
        return engine.fetch([values[result.node] for result in self._graph.results])

    def _run(self, stage: Stage, values: Values, batch: int = 1, one_core: bool = False) -> Values:
        if not stage.outputs:
            return {}
        key = stage.name, batch, one_core
        with self._compiling:
            if key not in self._executables:
                text = assemble.alone(stage, batch, self._tile or batch, self.dtype)
                options = _compiler_options(self.device, one_core)
                self._executables[key] = Executable(text, self.device, options=options)
        outputs = self._executables[key].launch([values[x] for x in stage.inputs])
        return dict(zip(stage.outputs, outputs, strict=True))

    def _run_in_pieces(self, values: Values, batch: int) -> Values:
        stage = self._stages.examples
        largest = self._tile * TILES_IN_A_PIECE if self._tile else LARGEST_PIECE
        shares = _shares(batch, self._streams, self._tile or 1)

        def stream(share: range) -> list[Values]:
            parts: list[Values] = []
            for piece in _pieces(share, largest):
                inputs = {
                    x: values[x][piece] if x.type.per_example else values[x] for x in stage.inputs
                }
                parts.append(self._run(stage, inputs, piece.stop - piece.start, len(shares) > 1))
            return parts

        others = [self._threads.submit(stream, share) for share in shares[1:]]
        parts = stream(shares[0]) + [part for other in others for part in other.result()]
        if len(parts) == 1:
            return parts[0]
        return {
            x: np.concatenate([np.asarray(part[x]) for part in parts])
            if x.type.per_example
            else sum(np.asarray(part[x]) for part in parts)
            for x in stage.outputs
        }


def _shares(batch: int, streams: int, tile: int) -> Sequence[range]:
    """Deal the batch out in whole tiles, as evenly as they allow."""
    tiles = -(-batch // tile)
    streams = min(streams, tiles)
    edges = [min(tiles * number // streams * tile, batch) for number in range(streams + 1)]
    return [range(edges[number], edges[number + 1]) for number in range(streams)]


def _pieces(share: range, largest: int) -> Iterator[slice]:
    start = share.start
    while start < share.stop:
        size = min(largest, 1 << ((share.stop - start).bit_length() - 1))
        yield slice(start, start + size)
        start += size


def _compiler_options(device: Device, one_core: bool) -> dict[str, object]:
    if device.platform == "gpu":
        return {"xla_gpu_deterministic_ops": True}
    if device.platform != "cpu":
        return {}
    options: dict[str, object] = {"xla_cpu_prefer_vector_width": 512}
    if one_core:
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return options
