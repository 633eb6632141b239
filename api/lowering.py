"""`Net.lower`"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..graph.modes import Mode
from ..graph.optimizers import Method, Optimizer
from ..graph.options import DType, Target
from .choices import choose

if TYPE_CHECKING:
    from ..lower import Module
    from .net import Net


def lower(
    net: Net,
    batch: int = 1,
    *,
    mode: Mode = "infer",
    target: Target = "portable",
    dtype: DType = "f32",
    optimizer: Optimizer | Method = "sgd",
) -> Module:
    """The net as a StableHLO module, whose `text` is what `netc compile` writes."""
    from ..lower import lower as lower_graph

    choose(target=(target, Target), dtype=(dtype, DType))
    return lower_graph(net.graph(mode, optimizer), batch=batch, target=target, dtype=dtype)
