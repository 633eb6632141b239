"""Primitives that only rewrites make. They have a type rule and an emission, and no derivative."""

# Each type rule names its own operands, where the base class takes any number.
# pyright: reportIncompatibleMethodOverride=false

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from ..graph import primitives as p
from ..graph.node import Primitive
from ..graph.types import Axes, Type, inverse

Convolution = p.Conv | p.ConvInputAdjoint | p.ConvKernelAdjoint


def conv_of(op: Convolution) -> p.Conv:
    return op if isinstance(op, p.Conv) else op.conv


@dataclass(frozen=True)
class ChannelsLast(Primitive):
    """`op` on images laid out as [..space, channels] and kernels as [..window, in, out]."""

    op: Convolution

    @property
    def sums_batch(self) -> bool:
        return self.op.sums_batch

    @property
    def permutations(self) -> tuple[Axes, Axes, Axes]:
        """The transpositions from the layouts of `op` to these: two operands, then the result."""
        rank = conv_of(self.op).window.rank
        image, kernel = (*range(1, rank + 1), 0), (*range(2, rank + 2), 1, 0)
        if isinstance(self.op, p.ConvKernelAdjoint):
            return image, image, kernel
        return image, kernel, image

    def infer(self, a: Type, b: Type) -> Type:
        first, second, result = self.permutations
        plain = self.op.infer(
            p.Transpose(inverse(first)).infer(a), p.Transpose(inverse(second)).infer(b)
        )
        return p.Transpose(result).infer(plain)


@dataclass(frozen=True)
class ExchangedKernelAdjoint(ChannelsLast):
    """A kernel adjoint as a channels-last conv, on copies with batch and channels exchanged."""


@dataclass(frozen=True)
class Narrow(Primitive):
    """A product whose result has the type of its operands, where they are narrower than float32."""

    op: Primitive

    @property
    def sums_batch(self) -> bool:
        return self.op.sums_batch

    def infer(self, a: Type, b: Type) -> Type:
        return self.op.infer(a, b)


@dataclass(frozen=True, eq=False)
class Embedded(Primitive):
    """A weight that the module holds as a constant."""

    array: NDArray[Any] = field(repr=False)

    def infer(self) -> Type:
        return Type(self.array.shape)


@dataclass(frozen=True)
class Fence(Primitive):
    """The identity. XLA:CPU computes what comes before it in a loop of its own making.

    Without one, it hands the arithmetic under a large sum to a library, which takes slices only
    as copies in memory.
    """

    def infer(self, x: Type) -> Type:
        return x


@dataclass(frozen=True)
class Stored(Primitive):
    """The identity. XLA:CPU computes it once, into memory, and not again for each reader."""

    def infer(self, x: Type) -> Type:
        return x


@dataclass(frozen=True)
class CarelessMaximum(Primitive):
    """The maximum over some axes, as the op that XLA hands to a library. It may drop a NaN."""

    axes: Axes

    def infer(self, x: Type) -> Type:
        return p.Reduce("max", self.axes).infer(x)


@dataclass(frozen=True)
class OuterSum(Primitive):
    """Σ a[..at, i] · b[..at, o] over `at` and the batch, as one product of two matrices."""

    @property
    def sums_batch(self) -> bool:
        return True

    def infer(self, a: Type, b: Type) -> Type:
        at = tuple(range(a.rank - 1))
        return p.Dot((at, at), over_batch=True).infer(a, b)


@dataclass(frozen=True)
class AllRows(Primitive):
    """The rows [..at, i] of a batch of so many examples, as the one matrix that a dot reads."""

    batch: int

    def infer(self, x: Type) -> Type:
        return Type((self.batch * x.size // x.shape[-1], x.shape[-1]))


@dataclass(frozen=True)
class FusedSum(Primitive):
    """A sum over one short axis, which XLA:CPU computes in the same loop as its terms.

    Several arrays of one shape share that loop, and their sums are joined along the first axis.
    """

    axis: int

    def infer(self, *terms: Type) -> Type:
        return p.Concat(0).infer(*map(p.Reduce("sum", (self.axis,)).infer, terms))
