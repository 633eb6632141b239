"""The geometry that convolution and pooling share."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod

from .errors import need
from .types import Shape


@dataclass(frozen=True, slots=True)
class Window:
    """A window that slides over the last axes of a tensor. Each field has one entry per axis.

    At output position `o`, tap `k` reads input position `o·stride + k·dilation − low`.
    """

    size: Shape
    stride: Shape
    dilation: Shape
    padding: tuple[tuple[int, int], ...]
    """(low, high)"""

    def __post_init__(self) -> None:
        need(self.rank > 0, "a window needs at least one axis")
        for name in ("size", "stride", "dilation"):
            values: Shape = getattr(self, name)
            need(len(values) == self.rank, f"a {self.rank}-D window has {name} {list(values)}")
            need(min(values) > 0, f"a window's {name} must be positive, not {list(values)}")
        need(len(self.padding) == self.rank, f"a {self.rank}-D window has padding {self.padding}")
        need(min(map(min, self.padding)) >= 0, f"padding can't be negative: {self.padding}")

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def taps(self) -> int:
        return prod(self.size)

    @property
    def reach(self) -> Shape:
        """How many input cells lie from the first tap to the last."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.size, self.dilation, strict=True))

    def padded(self, space: Shape) -> Shape:
        return tuple(low + n + high for n, (low, high) in zip(space, self.padding, strict=True))

    def output(self, space: Shape) -> Shape:
        """How many positions the window takes along each axis of `space`."""
        need(len(space) == self.rank, f"a {self.rank}-D window can't slide over {list(space)}")
        room = [n - reach for n, reach in zip(self.padded(space), self.reach, strict=True)]
        need(
            min(room) >= 0,
            f"a window that spans {list(self.reach)} doesn't fit in "
            f"{list(self.padded(space))}, padding included",
        )
        return tuple(n // stride + 1 for n, stride in zip(room, self.stride, strict=True))

    def slices(self, space: Shape) -> Iterator[tuple[slice, ...]]:
        """For each tap, in row-major order, the cells of the padded input that it reads."""
        axes = zip(self.size, self.stride, self.dilation, self.output(space), strict=True)
        return product(
            *(
                [slice(k * d, k * d + (n - 1) * s + 1, s) for k in range(size)]
                for size, s, d, n in axes
            )
        )
