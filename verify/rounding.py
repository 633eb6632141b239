"""The rounding model: how far a correct device may move the result of one node.

docs/verification.md derives these sizes. They come from the graph as written and the values of
the denotation, never from a device.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from ..graph import primitives as p
from ..graph.cost import terms
from ..graph.node import Node
from ..graph.types import REAL
from ..semantics.arrays import Array
from ..semantics.meanings import meaning

K = 8
"""A tolerance is K times the envelope, for every net, result and device."""


@dataclass(frozen=True)
class Precision:
    unit: float
    """The largest relative error of one rounding."""
    tiny: float
    """The smallest normal number. Devices flush anything less to zero."""
    huge: float
    products: float = 0.0
    """The unit to which a conv or a dot rounds its operands and its result, if it is coarser."""


FLOAT32 = Precision(2.0**-24, 2.0**-126, 2.0**128)
# The denotation rounds as much as a float64 device does, and their errors add in quadrature.
FLOAT64 = Precision(sqrt(2) * 2.0**-53, 2.0**-1022, np.inf)
PRECISIONS = {
    "f32": FLOAT32,
    "f64": FLOAT64,
    "tf32": replace(FLOAT32, products=2.0**-11),
    "bf16": replace(FLOAT32, products=2.0**-8),
}

ONE_ROUNDING = 0.5
"""The root mean square error of a correctly rounded result, in units."""
_APPROXIMATION = 2.0
"""That of a library function, which is good to a few units in the last place."""
_LONGEST_MERGED = 1024


def squares(node: Node, operands: Sequence[Array], batch: int) -> Array:
    """Σ term², for each element of a sum."""
    return meaning(node, [x * x if x.dtype.kind == "f" else x for x in operands], batch)


def spread(node: Node, value: Array, squared: Array | None, batch: int) -> Array | None:
    """The standard deviation of each element's error, in units. None for a node that is exact.

    A sum comes with its `squares`.
    """
    if node.type.kind != REAL:
        return None
    match node.op:
        case p.Unary("negate") | p.Binary("maximum" | "minimum"):
            return None
        case p.Argument() | p.Binary("add" | "subtract" | "multiply" | "divide"):
            # An argument arrives exact, but folding it into another weight rounds it once.
            return ONE_ROUNDING * np.abs(value)
        case p.Unary() | p.Binary("power"):
            return _APPROXIMATION * np.abs(value)
        case _ if squared is not None:
            # Adding n terms one by one, the least accurate of the usual orders, rounds each
            # partial sum. With T² = Σ term², their squares total n·(T²/6 + sum²/3) on average.
            # Rounding the terms themselves adds T².
            n = _longest_run(node, batch)
            variance = (1 + n / 6) * squared + n / 3 * (value * value)
            return ONE_ROUNDING * np.sqrt(variance)
        case _:
            return None


def _longest_run(node: Node, batch: int) -> int:
    """A compiler may merge a sum of sums into one. XLA adds a short one term by term."""
    n, inner = terms(node, batch), node.operands[0]
    if isinstance(node.op, p.Reduce | p.BatchSum) and isinstance(inner.op, p.Reduce):
        return max(n, min(n * _longest_run(inner, batch), _LONGEST_MERGED))
    return n


def is_sum(node: Node) -> bool:
    match node.op:
        case p.Dot() | p.Conv() | p.ConvInputAdjoint() | p.ConvKernelAdjoint():
            return True
        case p.Reduce("sum") | p.Pool("sum") | p.BatchSum() | p.PoolAdjoint() | p.TakeAdjoint():
            return True
        case _:
            return False


class Noise:
    """Errors that are a function of the value, as real rounding errors are.

    So equal values stay equal, and the errors over a blank stretch of image don't average out.
    """

    def __init__(self, value: Array, size: Array, unit: float) -> None:
        """Their standard deviation is `size` × `unit`, or none where that is not finite."""
        self._keys = value.astype(np.float32).view(np.int32)
        self._scale = size * (unit * sqrt(3) / 2**31)
        if not np.isfinite(self._scale.max()):
            np.nan_to_num(self._scale, copy=False, posinf=0)

    def added(self, copies: Iterable[Array], keys: Array) -> list[Array]:
        """To each copy, by the function that its key of two random int32 chooses."""
        noisy: list[Array] = []
        for copy, (salt, factor) in zip(copies, keys, strict=True):
            hashed = self._keys ^ salt
            hashed *= factor | np.int32(1)
            noisy.append(hashed * self._scale + copy)
        return noisy
