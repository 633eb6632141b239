"""A node: one primitive applied to operands, with the type that the primitive gives it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from .origin import Origin, current_origin
from .types import Shape, Type


class Primitive(ABC):
    """An operation with its attributes. Call it on nodes to get a node: `Transpose((1, 0))(x)`."""

    @abstractmethod
    def infer(self, *operands: Type) -> Type:
        """The result's type. Raises `TypeMismatch` on operands that don't fit."""

    @property
    def sums_batch(self) -> bool:
        """Whether the result is a sum over the examples of its per-example operands."""
        return False

    def __call__(self, *operands: Node) -> Node:
        return Node(self, operands, current_origin())


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Node:
    """Well typed by construction. Nodes compare by identity, so they serve as dictionary keys."""

    op: Primitive
    operands: tuple[Node, ...]
    origin: Origin
    type: Type = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "type", self.op.infer(*(x.type for x in self.operands)))

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    def __repr__(self) -> str:
        return f"<{self.op}: {self.type}>"

    def __add__(self, other: Operand) -> Node:
        return _build().binary("add", self, other)

    def __radd__(self, other: float) -> Node:
        return _build().binary("add", other, self)

    def __sub__(self, other: Operand) -> Node:
        return _build().binary("subtract", self, other)

    def __rsub__(self, other: float) -> Node:
        return _build().binary("subtract", other, self)

    def __mul__(self, other: Operand) -> Node:
        return _build().binary("multiply", self, other)

    def __rmul__(self, other: float) -> Node:
        return _build().binary("multiply", other, self)

    def __truediv__(self, other: Operand) -> Node:
        return _build().binary("divide", self, other)

    def __rtruediv__(self, other: float) -> Node:
        return _build().binary("divide", other, self)

    def __pow__(self, other: Operand) -> Node:
        return _build().binary("power", self, other)

    def __neg__(self) -> Node:
        return _build().unary("negate", self)


Operand = Node | float


def _build():
    from . import build  # the operators are shorthand for builders, which are made of nodes

    return build


def topological(roots: Iterable[Node], known: Container[Node] = ()) -> tuple[Node, ...]:
    """The roots and what they depend on, short of `known` nodes, each after its operands."""
    done: dict[Node, None] = {}
    for root in roots:
        stack = [(root, iter(root.operands))]
        while stack:
            _, operands = stack[-1]
            pending = next((x for x in operands if x not in done and x not in known), None)
            if pending is None:
                done[stack.pop()[0]] = None
            else:
                stack.append((pending, iter(pending.operands)))
    return tuple(done)
