"""The type of a value: what its elements are, its shape, and whether each example has its own."""

from dataclasses import dataclass
from math import prod

Shape = tuple[int, ...]
Axes = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Real:
    """A real number. The denotation holds it in float64; a target chooses its own width."""

    def __str__(self) -> str:
        return "real"


@dataclass(frozen=True, slots=True)
class Bool:
    def __str__(self) -> str:
        return "bool"


@dataclass(frozen=True, slots=True)
class Index:
    """An integer in [0, size). Inputs are checked against it, so no lookup is out of range."""

    size: int

    def __str__(self) -> str:
        return f"index<{self.size}>"


Kind = Real | Bool | Index
REAL = Real()
BOOL = Bool()


@dataclass(frozen=True, slots=True)
class Type:
    """`shape` is one example's: the batch is never one of its axes."""

    shape: Shape
    kind: Kind = REAL
    per_example: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def batched(self, batch: int) -> Shape:
        """The shape of the array that holds this value for a whole batch."""
        return (batch, *self.shape) if self.per_example else self.shape

    def __str__(self) -> str:
        if not self.shape:
            return str(self.kind)
        return f"{'' if self.kind == REAL else self.kind}{list(self.shape)}"


def sizes(shape: Shape, axes: Axes) -> Shape:
    return tuple(shape[axis] for axis in axes)


def other_axes(rank: int, axes: Axes) -> Axes:
    return tuple(axis for axis in range(rank) if axis not in axes)


def inverse(permutation: Axes) -> Axes:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))
