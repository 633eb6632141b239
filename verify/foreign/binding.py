"""A binding: which of the net's values each argument and result of a module is, in what layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod
from operator import mul
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from ...graph.graph import Graph
from ...graph.types import Axes, Bool, Index, Real, Shape, Type, inverse, sizes
from ...runtime.signature import Slot
from ...semantics.arrays import Array
from ...semantics.evaluate import Arguments


@dataclass(frozen=True)
class Link:
    """The module's array is the net's, reshaped to `split`, transposed, and with axes merged.

    With no value, it is an argument filled with a constant, or a result that is ignored.
    """

    value: str = ""
    split: Shape | None = None
    transpose: Axes | None = None
    constant: float = 0

    def to_module(self, array: Array, slot: Slot) -> Array:
        arranged = array.reshape(self.split or array.shape).transpose(self._order(array.shape))
        return np.asarray(arranged.reshape(slot.shape), slot.dtype, order="C")

    def to_net(self, array: Array, shape: Shape) -> Array:
        order = self._order(shape)
        arranged = array.reshape(sizes(self.split or shape, order))
        return arranged.transpose(inverse(order)).reshape(shape)

    def fits(self, shape: Shape, slot: Slot) -> bool:
        split, order = self.split or shape, self._order(shape)
        if sorted(order) != list(range(len(split))):
            return False
        # Merging axes keeps some of the running products of their sizes, and makes no new one.
        before, after = ({1, *accumulate(x, mul)} for x in (sizes(split, order), slot.shape))
        return prod(shape) == prod(split) == prod(slot.shape) and after <= before

    def _order(self, shape: Shape) -> Axes:
        return self.transpose or tuple(range(len(self.split or shape)))


@dataclass(frozen=True)
class Binding:
    arguments: tuple[Link, ...]
    results: tuple[Link, ...]
    how: Literal["name", "position", "file"]

    @classmethod
    def identity(cls, graph: Graph) -> "Binding":
        """That of a module which netc made from the graph."""
        arguments = tuple(Link(x.name) for x in graph.signature)
        return cls(arguments, tuple(Link(x.name) for x in graph.results), "name")

    def restricted(self, graph: Graph) -> Graph:
        """The graph, with only the results that the module has."""
        returned = {link.value for link in self.results}
        return replace(graph, results=tuple(x for x in graph.results if x.name in returned))

    def feed(self, arguments: Arguments, slots: Sequence[Slot]) -> list[Array]:
        return [
            link.to_module(arguments[link.value], slot)
            if link.value
            else np.full(slot.shape, link.constant, slot.dtype)
            for link, slot in zip(self.arguments, slots, strict=True)
        ]

    def place(self, name: str) -> int:
        """Which of the module's results has this name in the net."""
        return next(number for number, link in enumerate(self.results) if link.value == name)

    def read(self, graph: Graph, batch: int, returned: Sequence[Array]) -> list[Array]:
        """The graph's results, out of the module's."""
        pairs = {link.value: (link, x) for link, x in zip(self.results, returned, strict=True)}
        return [Link.to_net(*pairs[x.name], x.node.type.batched(batch)) for x in graph.results]


def types_of(graph: Graph) -> tuple[Mapping[str, Type], Mapping[str, Type]]:
    """Of the arguments and of the results, by name."""
    return {x.name: x.type for x in graph.signature}, {x.name: x.node.type for x in graph.results}


def holds(slot: Slot, type: Type, real: DTypeLike) -> bool:
    """Whether the slot's elements are of the type's kind."""
    match type.kind:
        case Real():
            return slot.dtype == real
        case Index(size):
            return slot.dtype.kind in "iu" and size - 1 <= np.iinfo(slot.dtype).max
        case Bool():
            return slot.dtype == np.bool_
