"""Take out of a sum what doesn't vary along it, so that sums which differ by factors become one."""

from math import prod

from ..graph import build as b
from ..graph import primitives as p
from ..graph.checksums import is_checksum
from ..graph.graph import Graph, rewrite
from ..graph.node import Node
from ..graph.types import Axes, other_axes, sizes
from .folding import along

DEEPEST = 4


def factor_sums(graph: Graph) -> Graph:
    """Σ s·u·v = s·Σ u·v, and Σ (s·u + t·v) = s·Σ u + t·Σ v, for shared factors s and t.

    For a sum over the batch and all axes but one, with factors that vary along that one alone.
    The four sums in the gradient of a training batch norm so become Σ ȳ, Σ ȳ·(x − μ) and
    Σ (x − μ), of which none waits for another. A difference is never split, so nothing cancels
    that didn't before.
    """

    def rule(node: Node, _: Node) -> Node | None:
        if not isinstance(node.op, p.BatchSum) or is_checksum(node):
            return None
        match (inner := node.operands[0]).op:
            case p.Reduce("sum", axes) if inner.rank == 1:
                return _sum(inner.operands[0], axes, DEEPEST)
            case _:
                return None

    return rewrite(graph, rule)


def _sum(x: Node, axes: Axes, depth: int) -> Node:
    (kept,) = other_axes(x.rank, axes)
    terms = _terms(x, kept, depth)
    if terms is None:
        terms = [_factored(x, kept, depth)]

    def total(factors: list[Node], varying: list[Node]) -> Node:
        if varying:
            result = b.batch_sum(b.sum_axes(prod(varying[1:], start=varying[0]), axes))
        else:
            result = b.constant(prod(sizes(x.shape, axes)), (x.shape[kept],)) * p.BatchSize()()
        return prod(factors, start=result)

    return b.total(total(*term) for term in terms)


_Product = tuple[list[Node], list[Node]]
"""Shared vectors along the kept axis, and the other factors."""


def _terms(x: Node, kept: int, depth: int) -> list[_Product] | None:
    """x as a sum of products, if each is a multiple of one array, which is summed as it stands."""
    factors, varying = _factored(x, kept, depth)
    if len(varying) > 1:
        return None
    if not varying or varying[0].op != p.Binary("add") or depth == 0:
        return [(factors, varying)]
    parts = [_terms(part, kept, depth - 1) for part in varying[0].operands]
    scaled = all(part and all(outer for outer, _ in part) for part in parts)
    if not scaled:
        return [(factors, varying)]
    return [(factors + outer, inner) for part in parts for outer, inner in part or ()]


def _factored(x: Node, kept: int, depth: int) -> _Product:
    if isinstance(x.op, p.Replicate):
        x = x.operands[0]
    if not x.type.per_example and (vector := along(x, kept)):
        return [vector], []
    if depth and x.op == p.Unary("negate"):
        factors, varying = _factored(x.operands[0], kept, depth - 1)
        return [*factors, b.constant(-1, (x.shape[kept],))], varying
    if depth and x.op == p.Binary("multiply"):
        left, right = (_factored(each, kept, depth - 1) for each in x.operands)
        return left[0] + right[0], left[1] + right[1]
    return [], [x if x.type.per_example else p.Replicate()(x)]
