"""What a declaration says of a weight besides its type: how it starts, and where it may lie."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True, slots=True)
class Fill:
    value: float


@dataclass(frozen=True, slots=True)
class Normal:
    std: float
    mean: float = 0.0


@dataclass(frozen=True, slots=True)
class Uniform:
    low: float
    high: float


Initialiser = Fill | Normal | Uniform


@dataclass(frozen=True, slots=True)
class Range:
    """The closed interval of valid values."""

    low: float = -inf
    high: float = inf
