"""A graph as one executable over a mesh of devices, each with its share of the batch."""

# pyright: reportMissingTypeStubs=false, reportUnknownMemberType=false
# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false
# pyright: reportUnknownLambdaType=false

from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ..graph import primitives as p
from ..graph.graph import Graph, declaration
from ..graph.node import Node
from ..graph.options import DType
from ..lower import assemble
from ..lower.stages import Stage, split, tile_size
from ..lower.targets import optimise
from . import engine
from .arrays import REAL_DTYPES
from .engine import Array, Buffer, Device
from .plan import compiler_options

_AXIS = "batch"
_WHOLE, _ROWS = PartitionSpec(), PartitionSpec(_AXIS)


class Team:
    """Devices that work together, in the order of their shares. Some may be other processes'."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self.devices = tuple(devices)
        self.mesh = Mesh(np.array(devices), (_AXIS,))
        self._local = len(self.mesh.local_devices)
        self._gather = jax.jit(lambda x: x, out_shardings=self.sharding(per_example=False))

    def sharding(self, per_example: bool) -> NamedSharding:
        return NamedSharding(self.mesh, _ROWS if per_example else _WHOLE)

    def put(self, array: Array, per_example: bool) -> Buffer:
        """`array` is a shared value, or this process's examples."""
        with jax.enable_x64(True):
            return jax.make_array_from_process_local_data(self.sharding(per_example), array)

    def gather(self, vector: Array) -> Array:
        """A row for each process, with what that process gave."""
        with jax.enable_x64(True):
            rows = self._gather(self.put(np.tile(vector, (self._local, 1)), per_example=True))
        return np.array(rows)[:: self._local]


class Sharded:
    """Runs a graph whose results are all shared, at one batch size.

    Shared values are replicated. Where examples are independent, each device runs the tiles of its
    own share, and an all-reduce adds up their sums: given the loop over all tiles, XLA would gather
    the batch and run every tile everywhere. Coupled examples have no loop, and XLA's partitioner
    turns each sum over the batch into an all-reduce.
    """

    def __init__(
        self, graph: Graph, batch: int, dtype: DType, team: Team, donated: Collection[str] = ()
    ) -> None:
        graph.check_batch(batch)
        self._team, self._batch = team, batch
        self._dtype: DType = dtype
        self._target = engine.tuned_target(team.devices[0])
        self._graph = graph = optimise(graph, self._target)
        stages = split(graph)
        self._calls = [
            (x, self._tiled(x) if x is stages.examples and graph.independent else self._whole(x))
            for x in (stages.bind, stages.prepare, stages.examples, stages.finish)
            if x.outputs
        ]
        self._call = jax.jit(
            self._traced,
            in_shardings=tuple(team.sharding(x.type.per_example) for x in graph.arguments),
            out_shardings=team.sharding(per_example=False),
            donate_argnums=[i for i, x in enumerate(graph.arguments) if _name(x) in donated],
            keep_unused=True,
        )
        self._compiled: Any = None

    def __call__(self, *values: Array | Buffer) -> tuple[list[Buffer], bool]:
        """The results, and whether the last one starts with the same number on every device."""
        buffers = [
            self._team.put(x, node.type.per_example) if isinstance(x, np.ndarray) else x
            for node, x in zip(self._graph.arguments, values, strict=True)
        ]
        with jax.enable_x64(True):
            if self._compiled is None:
                options: Any = compiler_options(self._team.devices[0])
                self._compiled = self._call.lower(*buffers).compile(options)
            results, unanimous = self._compiled(*buffers)
        return results, bool(np.asarray(unanimous))

    @property
    def text(self) -> str:
        """XLA's optimised program for one device, once it has run."""
        return self._compiled.as_text()

    def _traced(self, *arguments: Any) -> tuple[list[Any], Any]:
        graph = self._graph
        values = dict(zip(graph.arguments, arguments, strict=True))
        size = jax.numpy.asarray(self._batch, REAL_DTYPES[self._dtype])
        values |= {x: size for x in graph.nodes if isinstance(x.op, p.BatchSize)}
        for stage, call in self._calls:
            values.update(zip(stage.outputs, call(*(values[x] for x in stage.inputs)), strict=True))
        results = [values[x.node] for x in graph.results]
        same = self._on_each(lambda x: jax.lax.pmin(x, _AXIS) == jax.lax.pmax(x, _AXIS), [_WHOLE])
        return results, same(results[-1].ravel()[0])

    def _whole(self, stage: Stage) -> Callable[..., list[Any]]:
        return engine.traced(assemble.alone(stage, self._batch, self._batch, self._dtype))

    def _tiled(self, stage: Stage) -> Callable[..., list[Any]]:
        share = self._batch // len(self._team.devices)
        tile = tile_size(stage) if self._target == "cpu" else share
        call = engine.traced(assemble.alone(stage, share, tile, self._dtype))
        layouts = [_ROWS if x.type.per_example else _WHOLE for x in stage.inputs]
        return self._on_each(lambda *inputs: jax.lax.psum(call(*inputs), _AXIS), layouts)

    def _on_each(self, function: Callable[..., Any], layouts: Sequence[Any]) -> Callable[..., Any]:
        mesh = self._team.mesh
        return jax.shard_map(
            function, mesh=mesh, in_specs=tuple(layouts), out_specs=_WHOLE, check_vma=False
        )


def _name(argument: Node) -> str:
    return declaration(argument).name
