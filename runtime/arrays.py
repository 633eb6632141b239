"""Arrays from the caller: reading them, and checking them against a graph's arguments."""

import io
import os
import zipfile
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import cast

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import ArrayLike, DTypeLike

from ..graph.errors import NetcError
from ..graph.primitives import Argument
from ..graph.types import Bool, Index, Real, Shape
from ..semantics.arrays import Array
from .files import write_atomically

REAL_DTYPES = {"f32": np.float32, "f64": np.float64, "bf16": np.float32, "tf32": np.float32}
"""What a module's signature holds reals in, whatever it computes them in."""
_LISTED = 8


def read_arrays(path: str | os.PathLike[str]) -> Array | dict[str, Array]:
    """The array of a .npy file, or the named arrays of a .npz file. Nothing is unpickled."""
    try:
        content = np.load(path, allow_pickle=False)
        if not isinstance(content, NpzFile):
            return content
        with content:
            return dict(cast(Mapping[str, Array], content))
    except OSError as error:
        raise NetcError(f"can't read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise NetcError(f"{path} is not a whole .npy or .npz file of numbers") from error


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write named arrays as .npz, or the only one as .npy."""
    buffer = io.BytesIO()
    if path.suffix == ".npz":
        with zipfile.ZipFile(buffer, "w") as archive:  # np.savez reserves the name `file`
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    elif len(arrays) == 1:
        np.save(buffer, next(iter(arrays.values())))
    else:
        raise NetcError(f"{path} can't hold {', '.join(arrays)}: name a .npz file")
    write_atomically(path, buffer.getvalue())


def checked(
    what: str, declared: Sequence[Argument], given: Mapping[str, ArrayLike], real: DTypeLike
) -> dict[str, Array]:
    """Exactly the declared arrays, in order and in a module's dtypes, or an error for each misfit.

    A per-example value may come without its batch axis, as a batch of one.
    """
    missing = [x.name for x in declared if x.name not in given]
    problems = [f"{name} is missing" for name in missing]
    names = {x.name for x in declared}
    for name in [name for name in given if name not in names]:
        close = get_close_matches(name, missing, n=1) if len(problems) < _LISTED else []
        problems.append(f"{name} is unknown" + "".join(f"; did you mean {x}?" for x in close))
    arrays: dict[str, Array] = {}
    for argument in declared:
        try:
            if argument.name in given:
                arrays[argument.name] = _converted(argument, given[argument.name], real)
        except NetcError as error:
            problems.append(f"{argument.name} {error}")
    counts = {
        x.name: len(arrays[x.name]) for x in declared if x.type.per_example and x.name in arrays
    }
    if len(set(counts.values())) > 1:
        problems.append(f"the numbers of examples differ: {counts}")
    if len(problems) > _LISTED:
        problems[_LISTED:] = [f"and {len(problems) - _LISTED} more"]
    if problems:
        raise NetcError(("\n  " if len(problems) > 1 else " ").join([f"wrong {what}:", *problems]))
    return arrays


def _converted(argument: Argument, value: ArrayLike, real: DTypeLike) -> Array:
    try:
        array = _shaped(argument, np.asarray(value))
    except (ValueError, TypeError, RuntimeError) as error:
        raise NetcError(f"is not an array: {error}") from error
    match argument.type.kind:
        case Real():
            return _reals(argument, array, real)
        case Bool():
            if array.dtype.kind not in "biu" or not np.isin(array, (0, 1)).all():
                raise NetcError(f"must hold bools, or integers 0 and 1, unlike this {array.dtype}")
            return array.astype(np.bool_, copy=False)
        case Index(size):
            if array.dtype.kind not in "iu":
                raise NetcError(f"must hold integers, not {array.dtype}")
            outside = array[(array < 0) | (array >= size)]
            if outside.size:
                raise NetcError(f"holds {outside[0]}, but index<{size}> runs from 0 to {size - 1}")
            return array.astype(np.int32, copy=False)


def _reals(argument: Argument, array: Array, real: DTypeLike) -> Array:
    if array.dtype.kind != "f" and array.dtype.name != "bfloat16":
        pixels = ": scale 0–255 pixels as the net was trained" if array.dtype == np.uint8 else ""
        raise NetcError(f"must hold floating-point numbers, not {array.dtype}{pixels}")
    try:
        with np.errstate(over="raise"):
            array = np.asarray(array, real, order="C")
    except FloatingPointError:
        raise NetcError(f"holds a number too large for {np.dtype(real)}") from None
    low, high = argument.range.low, argument.range.high
    if low > -np.inf or high < np.inf:
        outside = array[(array < low) | (array > high)]
        if outside.size:
            raise NetcError(f"holds {outside[0]:g}, outside its range [{low:g}, {high:g}]")
    return array


def _shaped(argument: Argument, array: Array) -> Array:
    shape = argument.type.shape
    if array.shape == shape:
        return array[None] if argument.type.per_example else array
    if argument.type.per_example and array.ndim > 0 and array.shape[1:] == shape:
        if not len(array):
            raise NetcError("has no examples")
        return array
    expected = ", ".join(["batch"] * argument.type.per_example + [*map(str, shape)])
    hint = _layout_hint(argument, array.shape)
    raise NetcError(f"has shape {list(array.shape)}, not [{expected}]{hint}")


def _layout_hint(argument: Argument, actual: Shape) -> str:
    shape = argument.type.shape
    if not argument.type.per_example:
        return ": is it transposed?" if sorted(actual) == sorted(shape) else ""
    if len(shape) > 1 and actual[-len(shape) :] == (*shape[1:], shape[0]):
        return f": it is channels-last; use np.moveaxis(x, -1, {-len(shape)})"
    if argument.role == "target" and len(shape) == len(actual) == 1:
        return f": for class numbers, use np.eye({argument.type.size})[labels]"
    return ""
