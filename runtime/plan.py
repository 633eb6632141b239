"""The cost rules for running a graph: which core takes which examples, and in what pieces."""

import platform
from collections.abc import Iterator
from functools import cached_property
from statistics import fmean

from ..graph import primitives as p
from ..graph.checksums import is_checksum
from ..graph.cost import is_product, multiply_adds
from ..graph.graph import Graph
from ..lower.bands import Phases, in_bands, products_in
from ..lower.stages import Stage
from ..lower.workspace import workspace
from . import engine
from .engine import Device

LARGEST_PIECE = 1024
TILES_IN_A_PIECE = 8
WORTH_A_POOL = 1 << 23
"""The multiply-adds at which an op gains from being spread over threads."""
HUGE_PRODUCT = 1 << 28
MOST_BANDS = 4

COMPILER_OPTIONS: dict[str, dict[str, object]] = {
    "cpu": {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    },
    "gpu": {"xla_gpu_deterministic_ops": True},
}
DOTS_BY_ONEDNN = {
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_REDUCE,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
    )
}
"""On x86-64. oneDNN packs weights faster than YNNPACK, which is the better at sharing out a dot."""
WHEN_READY = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_CONCURRENCY_OPTIMIZED"}
"""The other scheduler leaves all checksums to the end, when only a tile would still be in cache."""
RUN_ONCE = {"xla_backend_optimization_level": 0}
"""Optimising the machine code takes longer than one run would gain."""


def compiler_options(device: Device, huge_dots: bool = False) -> dict[str, object]:
    options = COMPILER_OPTIONS.get(device.platform, {})
    by_onednn = (device.platform, platform.machine()) == ("cpu", "x86_64") and not huge_dots
    return options | DOTS_BY_ONEDNN if by_onednn else options


class Plan:
    """For a graph as written, and the stage of its examples as tuned, in tiles of `tile` if any."""

    def __init__(self, graph: Graph, examples: Stage, tile: int | None, device: Device) -> None:
        self._examples, self.tile, self._device = examples, tile, device
        self._mean_product = fmean([multiply_adds(x) for x in graph.nodes if is_product(x)] or [0])
        self._streams = engine.cores() if tile and device.platform == "cpu" else 0

    @cached_property
    def piece_sizes(self) -> list[int]:
        """From the largest down: a loop over several tiles, one tile, then smaller powers of two.

        There is no loop where a tile needs a workspace, since values inside one can't be results.
        """
        single = self.tile or LARGEST_PIECE
        sizes = [single >> halvings for halvings in range(single.bit_length())]
        looped = self.tile and not workspace(self._examples, single)
        return [single * TILES_IN_A_PIECE, *sizes] if looped else sizes

    def pieces(self, share: range) -> Iterator[slice]:
        start = share.start
        for size in self.piece_sizes:
            while start + size <= share.stop:
                yield slice(start, start + size)
                start += size

    def shares(self, batch: int) -> list[tuple[Device, range]]:
        """Each stream, with its share of the batch: whole tiles, dealt out evenly."""
        if not self.tile or not self._streams:
            return [(self._device, range(batch))]
        grain, heavy = self.tile, self._mean_product >= WORTH_A_POOL
        if heavy and all(x.type.per_example for x in self._examples.outputs):
            grain = min(grain, -(-batch // self._streams))  # part of a tile beats an idle core
        tiles = -(-batch // grain)
        streams = min(self._streams, tiles)
        if 2 * streams <= self._streams and self._mean_product >= WORTH_A_POOL * streams:
            return [(self._device, range(batch))]
        edges = [min(tiles * n // streams * grain, batch) for n in range(streams + 1)]
        return [(engine.cpu_stream(n), range(edges[n], edges[n + 1])) for n in range(streams)]

    @cached_property
    def phases(self) -> Phases | None:
        """How the cores share a single example, unless XLA's pool does it better."""
        by_pool = self._mean_product >= WORTH_A_POOL and _share_of_plain_dots(self._examples) > 0.8
        if self._streams < 2 or by_pool:
            return None
        return in_bands(self._examples, min(self._streams, MOST_BANDS))

    def options(self, device: Device, batch: int, once: bool) -> dict[str, object]:
        huge_dots = device == self._device and self._mean_product * batch >= HUGE_PRODUCT
        options = compiler_options(device, huge_dots)
        checked_whole = not self.tile and any(map(is_checksum, self._examples.nodes))
        if checked_whole and device.platform == "cpu":
            options = options | WHEN_READY
        return options | RUN_ONCE if once and device.platform == "cpu" else options


def _share_of_plain_dots(stage: Stage) -> float:
    """Of the multiply-adds. A product of two matrices is all that the pool spreads well."""
    plain = sum(
        multiply_adds(x) for x in stage.nodes if isinstance(x.op, p.Dot) and not x.op.paired[0]
    )
    return plain / max(sum(map(products_in, stage.nodes)), 1)
