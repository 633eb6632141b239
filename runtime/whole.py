"""A graph as one whole module for each batch size, on an engine that needs no more."""

from collections.abc import Callable, Mapping
from functools import lru_cache

import numpy as np

from ..graph.graph import Graph
from ..graph.options import DType, Target
from ..lower import lower
from ..semantics.arrays import Array
from ..semantics.evaluate import batch_of, is_one_example_function

LARGEST_PIECE = 32


class WholeModel:
    """`model(*arrays)` takes the arguments that aren't bound, in order, and gives the results.

    Where every result belongs to one example, the batch runs in pieces filled up to a power of
    two, so that a few modules and a fixed amount of memory serve every size.
    """

    def __init__(
        self,
        graph: Graph,
        bound: Mapping[str, Array],
        target: Target,
        dtype: DType,
        load: Callable[[str], Callable[..., list[Array]]],
    ) -> None:
        def module(batch: int) -> Callable[..., list[Array]]:
            return load(lower(graph, batch=batch, target=target, dtype=dtype).text)

        self._graph, self._module = graph, lru_cache(16)(module)
        self._bound = {name: np.array(x) for name, x in bound.items()}
        self._free = [x for x in graph.signature if x.name not in bound]
        self._in_pieces = is_one_example_function(graph) and not graph.requirements

    def __call__(self, *arrays: Array) -> list[Array]:
        given = self._bound | {x.name: a for x, a in zip(self._free, arrays, strict=True)}
        rows = {x.name: given[x.name] for x in self._free if x.type.per_example}
        batch = batch_of(self._graph, given)
        if not self._in_pieces:
            return self._run(given, batch)
        size = min(1 << (batch - 1).bit_length(), LARGEST_PIECE)
        pieces = [
            self._run(given | {k: x.take(chosen, 0, mode="clip") for k, x in rows.items()}, size)
            for chosen in (np.arange(start, start + size) for start in range(0, batch, size))
        ]
        return [np.concatenate(parts)[:batch] for parts in zip(*pieces, strict=True)]

    def _run(self, arguments: Mapping[str, Array], batch: int) -> list[Array]:
        return self._module(batch)(*(arguments[x.name] for x in self._graph.signature))
