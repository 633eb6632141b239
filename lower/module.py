"""`lower`: a graph as a StableHLO module, for one batch size, target and type of real."""

from dataclasses import dataclass, field

from ..graph.errors import NetcError
from ..graph.graph import Graph
from ..graph.options import Batch, DType, Target, choose
from . import assemble, hlo
from .bytecode import DEFAULT_VERSION, portable_artifact
from .stages import split, tile_size
from .targets import optimise

_LARGEST_BATCH = 2**31 - 1


@dataclass(frozen=True)
class Module:
    """`@main` takes `graph.arguments` and returns `graph.results`, each in order."""

    text: str = field(repr=False)
    graph: Graph = field(repr=False)
    batch: Batch
    target: Target
    dtype: DType

    def bytecode(self, version: str = DEFAULT_VERSION) -> bytes:
        """A portable artifact, for consumers of this StableHLO version or a later one."""
        return portable_artifact(self.text, version)


def lower(
    graph: Graph, *, batch: Batch, target: Target = "portable", dtype: DType = "f32"
) -> Module:
    choose(target=(target, Target), dtype=(dtype, DType))
    size = _size(graph, batch)
    tuned = optimise(graph, target)
    if batch == "any" and target != "gpu" and tuned.independent:
        # One example at a time leaves every op a fixed shape. IREE has no dynamic reshape or pool.
        text = assemble.staged(tuned, split(tuned), size, 1, dtype)
    elif target == "portable":
        text = assemble.whole(tuned, size, dtype)
    else:
        stages = split(tuned)
        tile = tile_size(stages.examples) if target == "cpu" and tuned.independent else size
        text = assemble.staged(tuned, stages, size, tile, dtype)
    return Module(text, graph, batch, target, dtype)


def _size(graph: Graph, batch: Batch) -> int:
    if batch == "any":
        if any(result.role != "output" for result in graph.results):
            raise NetcError("a batch of any size is for inference: give a step its batch size")
        graph.check_batch(1)
        return hlo.ANY
    graph.check_batch(batch)
    if batch > _LARGEST_BATCH:
        raise NetcError(f"a batch can have up to {_LARGEST_BATCH:,} examples, not {batch:,}")
    return batch
