"""Reverse mode: from a graph's values to their cotangents, as more graph."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from . import build as b
from . import primitives as p
from .derivatives import pull_back
from .node import Node, topological
from .origin import at
from .types import REAL


@dataclass(frozen=True)
class Backward:
    cotangents: dict[Node, Node]
    parts: dict[tuple[Node, int], Node]
    """What a node gives to its operand at that position, before other uses add theirs."""


def cotangents(seeds: Mapping[Node, Node], sources: Collection[Node]) -> dict[Node, Node]:
    return backward(seeds, sources).cotangents


def backward(seeds: Mapping[Node, Node], sources: Collection[Node]) -> Backward:
    """The derivative of Σ⟨seed, node⟩, in each source and in each node between.

    A cotangent has its node's type. Nothing is built for a node that no source affects.
    """
    nodes = topological(seeds)
    active = _affected_by(sources, nodes)
    found = {node: _fitted(seed, node) for node, seed in seeds.items() if node in active}
    parts: dict[tuple[Node, int], Node] = {}
    for y in reversed(nodes):
        if y not in found or isinstance(y.op, p.StopGradient):
            continue
        with at(replace(y.origin, backward=True)):
            for side, x in enumerate(y.operands):
                if x in active:
                    part = parts[y, side] = _fitted(pull_back(y, side, found[y]), x)
                    found[x] = found[x] + part if x in found else part
    return Backward(found | {x: b.zeros_like(x) for x in sources if x not in found}, parts)


def _affected_by(sources: Collection[Node], nodes: tuple[Node, ...]) -> set[Node]:
    active = set(sources)
    for node in nodes:
        carries = node.type.kind == REAL and not isinstance(node.op, p.StopGradient)
        if carries and not active.isdisjoint(node.operands):
            active.add(node)
    return active


def _fitted(cotangent: Node, x: Node) -> Node:
    """Sharing a value among the examples and summing over them are each other's adjoints."""
    if cotangent.type.per_example == x.type.per_example:
        return cotangent
    return p.Replicate()(cotangent) if x.type.per_example else b.batch_sum(cotangent)
