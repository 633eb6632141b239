"""A recipe: the random bytes that a net is made from.

Every recipe gives a well-typed net, and smaller bytes give a simpler one. So a failing net is
shrunk by editing its recipe, with no knowledge of the language.
"""

from collections.abc import Sequence
from random import Random
from typing import TypeVar

Option = TypeVar("Option")
Recipe = tuple[bytes, ...]
"""The choices for the settings, for the input, for the loss, and then for each step."""

FIXED_PARTS = 3
_CHOICES = 40
_MOST_STEPS = 9

SIZES = (1, 2, 3, 3, 4, 5, 5, 6, 7, 8, 9, 11, 13, 15, 16, 17, 23, 24, 31, 32, 33)
"""Small primes, and both sides of the widths of vectors."""
LONG_SIZES = (47, 63, 64, 65, 96, 127, 129, 255, 257, 1023, 1025, 4097, 32769)
"""Both sides of the sizes at which back ends change their kernels."""


def random_recipe(seed: int) -> Recipe:
    rng = Random(f"netc fuzz {seed}")
    return tuple(rng.randbytes(_CHOICES) for _ in range(FIXED_PARTS + rng.randint(1, _MOST_STEPS)))


class Choices:
    """Reads one part of a recipe. Past its end, every choice is the first."""

    def __init__(self, part: bytes) -> None:
        self._part, self._read = part, 0

    @property
    def used(self) -> bytes:
        return self._part[: self._read]

    def pick(self, options: Sequence[Option]) -> Option:
        """List the simplest option first."""
        byte = self._part[self._read] if self._read < len(self._part) else 0
        self._read += 1
        return options[byte * len(options) // 256]

    def one_in(self, times: int) -> bool:
        return self.pick(range(times)) == times - 1

    def size(self) -> int:
        return self.pick(LONG_SIZES if self.one_in(8) else SIZES)

    def divisor(self, number: int) -> int:
        return self.pick([n for n in range(1, number + 1) if number % n == 0])

    def order(self, count: int) -> list[int]:
        left = list(range(count))
        return [left.pop(self.pick(range(len(left)))) for _ in range(count)]

    def axes(self, rank: int) -> list[int]:
        """At least one, if there is one."""
        return sorted(self.order(rank)[: self.pick(range(1, rank + 1) or [0])])
