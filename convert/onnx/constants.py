"""How a known value appears in the source: as a number, a short list, a mask or a weight."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...graph.types import Shape
from ...semantics.arrays import Array
from . import terms as t
from .terms import Setting, Term, require
from .values import Known, Tensor, Value

REALS = ("float16", "bfloat16", "float32", "float64")
_LISTED = 8  # the most cells that are written out
_MASKING = 1e9  # no training leaves a weight this large


def check_type(dtype: np.dtype[Any]) -> None:
    plain = dtype.name in REALS or dtype.kind in "biu"
    require(plain, f"the language has nothing like {'strings' if dtype.hasobject else dtype.name}")


def scalar(value: Any) -> float:
    """A float32 is the shortest decimal that rounds to it: 1e-5, rather than 9.99999974e-6."""
    require(np.size(value) == 1, f"it has {np.size(value)} values where it needs one")
    array = np.asarray(value).reshape(())
    require(array == array, "a constant is NaN, which the language can't write")
    check_type(array.dtype)
    if array.dtype.kind in "iu":
        _check_whole(array)
    if array.dtype.kind in "biu" or array.dtype == np.float64:
        return array.item()
    return float(str(np.float32(array)))


def exact(x: Known) -> Known:
    """A real that `scalar` won't shorten."""
    is_real = x.array.size == 1 and x.dtype.name in REALS
    return replace(x, array=x.array.astype(np.float64)) if is_real else x


def stored(x: Known) -> Array:
    """As a weight file holds it."""
    check_type(x.dtype)
    return x.array.astype(np.float64 if x.dtype == np.float64 else np.float32, copy=False)


def as_tensor(x: Value) -> Tensor:
    return x if isinstance(x, Tensor) else Tensor(constant(x), x.shape, None, x.dtype)


def constant(x: Known) -> Term:
    array = stored(x)
    require(array.size, "a tensor can't be empty")
    is_real, is_bool = x.dtype.name in REALS, x.dtype.kind == "b"
    bounds = None if is_real else _check_whole(x.array)
    if mask := _causal(x):
        return mask
    if array.ndim and is_real and x.learned and np.abs(array).max() < _MASKING:
        return Term("param", (), x.shape, "real", None, {"shape": x.shape}, {"": array}, x.name)
    if array.size <= _LISTED:
        kind = "bool" if is_bool else "real"
        bounds = (0, 1) if is_bool else bounds
        return Term("tensor", (), x.shape, kind, bounds, {"values": _nested(x.array)})
    if (array == array.flat[0]).all():
        return t.broadcast(t.number(scalar(x.array.flat[0])), x.shape)
    state = Term("state", (), x.shape, "real", bounds, {"shape": x.shape}, {"": array}, x.name)
    return t.truth(state) if is_bool else state


def operand(x: Known, covered: Shape) -> Term:
    """For an elementwise op, whose other operands already have the sizes in `covered`."""
    array = x.array
    if not x.learned:
        array = without_repeats(array, [n == m for n, m in zip(covered, x.shape, strict=True)])
    long = [axis for axis, n in enumerate(array.shape) if n > 1]
    if not long:
        number = t.number(scalar(array))
        is_weight = x.learned and x.dtype.name in REALS  # which a layer may take as its bias
        return t.layer(number, x.name, bias=stored(x).ravel()) if is_weight else number
    core = constant(replace(x, array=array.reshape(array.shape[long[0] : long[-1] + 1])))
    return t.along(core, long[0], array.ndim)


def without_repeats(array: Array, allowed: list[bool]) -> Array:
    """With size 1 along each allowed axis where nothing changes."""
    for axis in np.flatnonzero(allowed):
        first = array[(slice(None),) * axis + (slice(1),)]
        array = first if (array == first).all() else array
    return array


def _causal(x: Known) -> Term | None:
    """A square with one value above its diagonal and another elsewhere."""
    if len(x.shape) != 2 or x.shape[0] != x.shape[1] or x.shape[0] < 3:
        return None
    seen, unseen = x.array[0, 0], x.array[0, 1]
    if seen == unseen or x.array[-1, 0] != seen:
        return None
    lower = np.tri(len(x.array), dtype=bool)
    if (x.array[lower] != seen).any() or (x.array[~lower] != unseen).any():
        return None
    mask = Term("causal_mask", (), x.shape, "bool", (0, 1), {"t": len(x.array)})
    if x.dtype.kind == "b":
        return mask if seen else t.elementwise("not", mask)
    return t.elementwise("where", mask, t.number(scalar(seen)), t.number(scalar(unseen)))


def _nested(array: Array) -> Setting:
    if array.ndim:
        return tuple(_nested(np.asarray(row)) for row in array)
    return t.number(scalar(array)).settings["value"]


def _check_whole(array: Array) -> t.Bounds | None:
    bounds = t.within([int(array.min()), int(array.max())])
    require(bounds, f"an integer lies beyond ±{t.WHOLE:,}, where float32 can't hold it")
    return bounds
