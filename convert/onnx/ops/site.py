"""What a rule sees of its node, and the table of rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ....graph.types import Axes, Shape
from ..constants import as_tensor, scalar
from ..terms import Refusal, require
from ..values import Known, Tensor, Value


@dataclass(frozen=True)
class Site:
    """A node that ONNX's checker has passed. Old attributes that are now inputs come as inputs."""

    op: str
    version: int
    """The opset in which this definition of the op first appeared."""
    attributes: Mapping[str, Any]
    inputs: Sequence[Value | None]
    roles: Sequence[str]
    """The specification's names for the inputs."""
    outputs: int
    inferred: Shape | None
    """The first output's shape, by ONNX's inference."""
    dtype: np.dtype[Any]

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    def get(self, attribute: str, default: Any) -> Any:
        return self.attributes.get(attribute, default)

    def real(self, attribute: str) -> float:
        return scalar(np.float32(self[attribute]))

    @property
    def epsilon(self) -> float:
        require(0 <= self["epsilon"] < 1, "its `epsilon` is not from 0 to below 1")
        return self.real("epsilon")

    @property
    def shape(self) -> Shape:
        if self.inferred is None:
            raise Refusal("the shape of its result depends on the net's inputs")
        return self.inferred

    @property
    def values(self) -> list[Value]:
        return [x for x in self.inputs if x]

    def optional(self, i: int) -> Value | None:
        return self.inputs[i] if i < len(self.inputs) else None

    def value(self, i: int) -> Value:
        if not (x := self.optional(i)):
            raise Refusal(f"its `{self.roles[i]}` is missing")
        return x

    def tensor(self, i: int) -> Tensor:
        return as_tensor(self.value(i))

    def known(self, i: int) -> Known:
        if isinstance(x := self.value(i), Tensor):
            raise Refusal(f"its `{self.roles[i]}` must be a constant")
        return x

    def ints(self, i: int) -> tuple[int, ...]:
        """Empty for an input that is left out."""
        return tuple(self.known(i).array.ravel().tolist()) if self.optional(i) else ()

    def axes(self, axes: Sequence[int]) -> Axes:
        """Of the first input, counted from 0."""
        rank = len(self.value(0).shape)
        require(all(-rank <= axis < rank for axis in axes), f"it has no axes {list(axes)}")
        found = tuple(axis % rank for axis in axes)
        require(len(set(found)) == len(found), f"it repeats an axis in {list(axes)}")
        return found

    def axis(self) -> int:
        return self.axes([self["axis"]])[0]


Rule: TypeAlias = Callable[[Site], Value | list[Value]]
"""Gives the node's outputs, or the first few of them, or raises `Refusal`."""

RULES: dict[str, Rule] = {}

_Rule = TypeVar("_Rule", bound=Rule)


def rule(*ops: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register
