"""A graph called inside `jax.jit`, where its module becomes a part of the caller's program."""

# pyright: reportMissingTypeStubs=false, reportUnknownMemberType=false

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from ..graph.errors import NetcError
from ..graph.graph import Graph, declaration
from ..graph.options import DType, Target
from ..graph.types import REAL, Index
from ..lower import lower
from ..semantics.evaluate import batch_of
from .arrays import REAL_DTYPES
from .engine import traced


def call_traced(
    graph: Graph, arguments: Mapping[str, Any], target: Target, dtype: DType
) -> list[Any]:
    """No error can be raised from there, so an index out of range makes NaNs of what it touches."""
    if dtype == "f64" and not jax.config.read("jax_enable_x64"):
        raise NetcError("inside jax.jit, float64 needs jax_enable_x64")
    module = lower(graph, batch=batch_of(graph, arguments), target=target, dtype=dtype)
    real = REAL_DTYPES[dtype]
    results = traced(module.text)(
        *(
            jnp.asarray(arguments[x.name], real if x.type.kind == REAL else None)
            for x in graph.signature
        )
    )
    for source in graph.arguments:
        if not isinstance(kind := source.type.kind, Index):
            continue
        indices = arguments[declaration(source).name]
        bad = ((indices < 0) | (indices >= kind.size)).reshape(len(indices), -1).any(axis=1)
        touched = graph.downstream([source])
        for n, node in enumerate(result.node for result in graph.results):
            if node in touched and node.type.kind == REAL:
                apart = node.type.per_example and graph.independent
                mask = bad.reshape(-1, *[1] * node.rank) if apart else bad.any()
                results[n] = jnp.where(mask, jnp.nan, results[n])
    return results
