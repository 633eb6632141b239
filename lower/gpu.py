"""The rewrites that only a GPU gains from."""

from ..graph import primitives as p
from ..graph.graph import Graph, rewrite
from ..graph.node import Node
from .primitives import ChannelsLast, Narrow


def narrow_results(graph: Graph) -> Graph:
    """Under bf16, a product writes bf16, as cuDNN must. XLA still accumulates it in float32."""

    def rule(node: Node, _: Node) -> Node | None:
        return (
            Narrow(node.op)(*node.operands) if isinstance(node.op, p.Dot | ChannelsLast) else None
        )

    return rewrite(graph, rule)
