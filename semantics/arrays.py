"""How the denotation holds a value.

An array has one axis more than its type: the first counts examples, and has length 1 in a shared
value, so numpy's broadcasting shares it. Reals are float64, or complex128 while a derivative is
taken by the complex step. For that, every decision looks at real parts alone and then selects.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..graph.types import Axes, Bool, Index, Kind, Real, Type

Array = NDArray[Any]


def dtype_of(kind: Kind) -> type[np.generic]:
    match kind:
        case Real():
            return np.float64
        case Bool():
            return np.bool_
        case Index():
            return np.int64


def held(value: ArrayLike, type: Type) -> Array:
    """From the caller's form, in which only a per-example value has a batch axis."""
    array = np.asarray(value)
    array = array.astype(np.result_type(array, dtype_of(type.kind)), copy=False)
    return array if type.per_example else array[None]


def released(array: Array, type: Type) -> Array:
    """Back to the caller's form, as an array of its own."""
    return np.array(array if type.per_example else array[0])


def shifted(axes: Axes) -> Axes:
    """A type's axes, as its array numbers them."""
    return tuple(axis + 1 for axis in axes)
