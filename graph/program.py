"""A net as the front end hands it over: the pieces from which each mode's graph is assembled."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .graph import Requirement, declaration
from .node import Node
from .origin import Span, is_under


@dataclass(frozen=True)
class Layer:
    """One call of a block that gave tensors."""

    path: str
    block: str
    span: Span | None
    outputs: tuple[Node, ...]


@dataclass(frozen=True)
class Program:
    """One elaboration of a net, for inference or for training.

    `inputs`, `params`, `state`, `targets` and `randoms` are `Argument` nodes in declaration order.
    """

    name: str
    inputs: tuple[Node, ...]
    params: tuple[Node, ...]
    outputs: Mapping[str, Node]
    state: tuple[Node, ...] = ()
    updates: Mapping[Node, Node] = field(default_factory=dict[Node, Node])
    """The next value of each piece of state that training changes."""
    targets: tuple[Node, ...] = ()
    loss: Node | None = None
    """A scalar. A per-example one stands for its mean over the batch."""
    randoms: tuple[Node, ...] = ()
    """Per-example draws, uniform in [0, 1)."""
    layers: tuple[Layer, ...] = ()
    """In the order in which the calls begin, so each comes before those inside it."""
    requirements: tuple[Requirement, ...] = ()
    consts: Mapping[str, object] = field(default_factory=dict[str, object])
    frozen: tuple[str, ...] = ()
    """Paths under which training changes nothing."""

    @property
    def trainable(self) -> tuple[Node, ...]:
        return tuple(
            param
            for param in self.params
            if not any(is_under(declaration(param).name, path) for path in self.frozen)
        )
