"""From a checkpoint's names and layouts to a net's, by rules that are plain data."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from math import prod

import numpy as np

from ..graph.errors import NetcError
from ..graph.types import Shape
from ..semantics.arrays import Array

_HOLE = re.compile(r"\{(\w+)(?: *([+-]) *([0-9]{1,9}))?\}")


@dataclass(frozen=True)
class Rule:
    """Where the checkpoint keeps the weights at or under a path, and how it lays them out.

    `{x}` in the path stands for any one segment, and `{x}` or `{x + 1}` in `source` repeats it.
    """

    path: str
    source: str
    view: Sequence[int] = ()
    """The shape in which to read it before transposing."""
    transpose: bool | Sequence[int] = False
    """An order of axes, or true to reverse them."""
    part: Sequence[int] = (0, 1)
    """Piece i of n, along `axis`, after transposing."""
    axis: int = -1

    def __post_init__(self) -> None:
        if not {hole[1] for hole in _HOLE.finditer(self.source)} <= self._holes().keys():
            raise NetcError(f"{self.source} has a {{name}} that is no segment of {self.path}")
        if len(self.part) != 2 or not 0 <= self.part[0] < self.part[1]:
            raise NetcError(f"`part` of {self.path} is [i, n], for piece i of n, counted from 0")

    def _holes(self) -> dict[str, int]:
        holes = map(_HOLE.fullmatch, self.path.split("."))
        return {hole[1]: at for at, hole in enumerate(holes) if hole and not hole[2]}

    def match(self, segments: Sequence[str]) -> tuple[str, Sequence[str]] | None:
        """The checkpoint's name for the start of this path, and the segments that are left."""
        pattern, holes = self.path.split("."), self._holes()
        fixed = [at for at in range(len(pattern)) if at not in holes.values()]
        if len(segments) < len(pattern) or any(pattern[at] != segments[at] for at in fixed):
            return None
        counted = [holes[hole[1]] for hole in _HOLE.finditer(self.source) if hole[2]]
        if not all(segments[at].isdecimal() for at in counted):
            return None

        def fill(hole: re.Match[str]) -> str:
            segment = segments[holes[hole[1]]]
            return str(int(segment) + int(hole[2] + hole[3])) if hole[2] else segment

        return _HOLE.sub(fill, self.source), segments[len(pattern) :]

    def arrange(self, tensor: Array, shape: Shape) -> Array:
        """The tensor in the net's layout, and in `shape` if it fits. A vector has one layout."""
        viewed = bool(self.view) and tensor.ndim > 1
        if viewed:
            tensor = tensor.reshape(self.view)
        if self.transpose and tensor.ndim > 1:
            tensor = tensor.transpose(None if self.transpose is True else self.transpose)
        if self.part[1] > 1:
            tensor = np.split(tensor, self.part[1], self.axis)[self.part[0]]
        fits = tensor.size == prod(shape) if viewed else _long(tensor.shape) == _long(shape)
        return tensor.reshape(shape) if fits else tensor


def _long(shape: Shape) -> list[int]:
    """Axes of size 1 say nothing about the order of the cells."""
    return [size for size in shape if size != 1]


@dataclass(frozen=True)
class Renamed:
    tensors: Mapping[str, Array]
    """By the net's names, whether or not their shapes fit."""
    sources: Mapping[str, str]
    """The checkpoint's name for each of the net's, whether or not it has one so named."""
    unused: Sequence[str]


@dataclass(frozen=True)
class Renaming:
    rules: Sequence[Rule] = ()
    """The first that matches a weight applies. A weight that none matches keeps its path."""
    leaves: Mapping[str, str] = field(default_factory=dict[str, str])
    """For a name's last segment, where no rule spells it out."""
    ignore: Sequence[str] = ()
    """Globs for the checkpoint's tensors that are no weights."""
    prefix: str = ""
    """Stands before every name in the checkpoint."""

    def apply(self, stored: Mapping[str, Array], shapes: Mapping[str, Shape]) -> Renamed:
        tensors: dict[str, Array] = {}
        sources: dict[str, str] = {}
        for name, shape in shapes.items():
            rule, source = self._find(name)
            sources[name] = source
            if source in stored:
                try:
                    tensors[name] = rule.arrange(stored[source], shape) if rule else stored[source]
                except (ValueError, IndexError) as error:
                    found = f"{source} {list(stored[source].shape)}"
                    raise NetcError(f"the rule for {name} can't lay out {found}: {error}") from None
        used = set(sources.values())
        unused = [
            name
            for name in stored
            if name not in used and not any(fnmatchcase(name, glob) for glob in self.ignore)
        ]
        return Renamed(tensors, sources, unused)

    def _find(self, name: str) -> tuple[Rule | None, str]:
        segments = name.split(".")
        matches = ((rule, found) for rule in self.rules if (found := rule.match(segments)))
        rule, (start, rest) = next(matches, (None, ("", segments)))
        leaf = [self.leaves.get(x, x) for x in rest[-1:]]
        return rule, self.prefix + ".".join(x for x in (start, *rest[:-1], *leaf) if x)
