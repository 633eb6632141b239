"""The outline of a net: its calls, loops and operations, nested and in the order that they ran."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..graph.node import Node
from ..graph.origin import Span
from ..graph.program import Layer


@dataclass(frozen=True, eq=False, slots=True)
class Step:
    """Something in the source that gave tensors."""

    path: str | None
    """None for what opens no path: an operator, an unlabelled builtin, or a call `as _`."""
    block: str
    """A block's name, an operator, `for`, `turn`, or nothing for a labelled expression."""
    span: Span
    outputs: tuple[Node, ...]
    parts: tuple[Step, ...]
    built_in: bool
    """Whether it is an operator, a builtin or the prelude's, whose `parts` are only its labels."""


def layers_in(steps: Iterable[Step]) -> Iterator[Layer]:
    """Each before those inside it."""
    for step in steps:
        if step.path is not None and step.outputs:
            yield Layer(step.path, step.block, step.span, step.outputs)
        yield from layers_in(step.parts)
