"""Refusing work that can't fit in memory, before the system ends the process for trying."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..graph.cost import is_product
from ..graph.errors import NetcError
from ..graph.graph import Graph
from ..graph.node import Node
from ..graph.types import Bool, Real
from ..semantics.evaluate import is_one_example_function

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def capacity() -> int:
    """The bytes that this process may have: the machine's, its container's or its own limit."""
    limits = [1 << 62]
    with suppress(ImportError):
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits += [resource.getrlimit(x)[0] for x in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)


def require(nbytes: int, what: str, available: int | None = None) -> None:
    available = available or capacity()
    if nbytes > available:
        raise NetcError(
            f"{what} needs at least {nbytes / 2**30:,.1f} GiB of memory, "
            f"and there is {available / 2**30:,.1f} GiB"
        )


@dataclass(frozen=True)
class Footprint:
    """A lower bound on the memory that a graph needs: arguments, results and its largest value."""

    name: str
    fixed: int
    each: int
    """For each example."""
    largest: Node | None

    def require(self, batch: int) -> None:
        if (nbytes := self.fixed + batch * self.each) > capacity():
            x = self.largest
            blame = f" ({x.origin.path or x.origin.span} gives {x.type})" if x else ""
            require(nbytes, f"{self.name} at a batch of {batch:,}{blame}")


def footprint(graph: Graph, real_bytes: int, compiled: bool) -> Footprint:
    """A compiler may fuse any value away but that of a product, and tiles independent examples."""

    def nbytes(nodes: Iterable[Node], per_example: bool) -> int:
        widths: dict[type, int] = {Real: real_bytes, Bool: 1}
        chosen = (x.type for x in nodes if x.type.per_example == per_example)
        return sum(x.size * widths.get(type(x.kind), 4) for x in chosen)

    ends = {*graph.arguments, *(result.node for result in graph.results)}
    stored = [x for x in graph.nodes if x not in ends and (is_product(x) or not compiled)]
    largest = max(stored, key=lambda x: x.type.size, default=None)
    inner = [largest] if largest else []
    fixed, each = nbytes([*ends, *inner], False), nbytes(ends, True)
    if graph.independent if compiled else is_one_example_function(graph):
        return Footprint(graph.name, fixed + nbytes(inner, True), each, largest)
    return Footprint(graph.name, fixed, each + nbytes(inner, True), largest)
