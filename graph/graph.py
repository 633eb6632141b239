"""A graph: a pure function from named arguments to named results."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from .errors import NetcError, need
from .node import Node, topological
from .origin import Span, at
from .primitives import Argument, Role

ResultRole = Literal["output", "gradient", "param", "state", "optimizer", "loss", "checksum"]


@dataclass(frozen=True)
class Result:
    """A gradient, and the new value of an argument, bear that argument's name."""

    name: str
    role: ResultRole
    node: Node


@dataclass(frozen=True)
class Requirement:
    """A layer's need for at least so many examples."""

    batch: int
    message: str
    span: Span | None = None


def declaration(node: Node) -> Argument:
    """The primitive of a node that is known to be an argument."""
    assert isinstance(node.op, Argument)
    return node.op


@dataclass(frozen=True)
class Graph:
    name: str
    arguments: tuple[Node, ...]
    results: tuple[Result, ...]
    requirements: tuple[Requirement, ...] = ()

    def __post_init__(self) -> None:
        for name, count in Counter(argument.name for argument in self.signature).items():
            need(count == 1, f"{self.name} has {count} arguments named {name}")
        declared = set(self.arguments)
        for node in self.nodes:
            if isinstance(node.op, Argument):
                need(node in declared, f"{self.name} reads {node.op.name}, not an argument of it")

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """All that the results depend on, each node after its operands."""
        return topological(result.node for result in self.results)

    @cached_property
    def signature(self) -> tuple[Argument, ...]:
        return tuple(map(declaration, self.arguments))

    @cached_property
    def users(self) -> Mapping[Node, list[Node]]:
        """For each node, those that read it: in order, and once for each time they do."""
        users: dict[Node, list[Node]] = {node: [] for node in (*self.arguments, *self.nodes)}
        for node in self.nodes:
            for operand in node.operands:
                users[operand].append(node)
        return users

    @cached_property
    def couplings(self) -> tuple[Node, ...]:
        """The sums over the batch that flow back into some per-example value."""
        feeds_examples: set[Node] = set()
        for node in reversed(self.nodes):
            if node.type.per_example or node in feeds_examples:
                feeds_examples.update(node.operands)
        return tuple(node for node in self.nodes if sums_examples(node) and node in feeds_examples)

    @property
    def independent(self) -> bool:
        """Whether no example can affect another's values, so that a batch may run in tiles."""
        return not self.couplings

    def taking(self, *roles: Role) -> tuple[Argument, ...]:
        return tuple(argument for argument in self.signature if argument.role in roles)

    def downstream(self, sources: Iterable[Node]) -> set[Node]:
        """The sources, and every node that depends on one."""
        reached = set(sources)
        for node in self.nodes:
            if not reached.isdisjoint(node.operands):
                reached.add(node)
        return reached

    def check_batch(self, batch: int) -> None:
        if batch < 1:
            raise NetcError(f"a batch needs at least one example, not {batch}")
        for requirement in self.requirements:
            if batch < requirement.batch:
                raise NetcError(
                    f"{requirement.span or self.name}: {requirement.message} "
                    f"(this needs a batch of at least {requirement.batch}, not {batch})"
                )


def sums_examples(node: Node) -> bool:
    return node.op.sums_batch and any(x.type.per_example for x in node.operands)


def rewrite(graph: Graph, rule: Callable[[Node, Node], Node | None]) -> Graph:
    """Rebuild a graph from the leaves up.

    `rule(node, old)` sees each node on its rewritten operands, beside the node of `graph` that it
    stands for. It returns a replacement of the same type, or None to keep the node.
    """
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        operands = tuple(new[x] for x in old.operands)
        with at(old.origin):
            node = old if operands == old.operands else old.op(*operands)
            new[old] = rule(node, old) or node
        assert new[old].type == old.type, f"a rewrite turned {old} into {new[old]}"
    results = tuple(replace(result, node=new[result.node]) for result in graph.results)
    return replace(graph, results=results)
