"""Arrays from the caller: reading them, and checking them against a graph's arguments."""

import io
import os
import sys
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from tokenize import TokenError
from typing import Any, cast

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import ArrayLike, DTypeLike

from ..graph.errors import NetcError
from ..graph.primitives import Argument
from ..graph.types import REAL, Bool, Index, Real, Shape
from ..semantics.arrays import Array
from . import memory
from .files import write_atomically

REAL_DTYPES = {"f32": np.float32, "f64": np.float64, "bf16": np.float32, "tf32": np.float32}
"""What a module's signature holds reals in, whatever it computes them in."""
_LISTED = 8
_PIXELS = "scale 0–255 pixels as the net was trained"
_DAMAGE = (
    ValueError,
    EOFError,
    SyntaxError,
    TokenError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)


def read_arrays(path: str | os.PathLike[str]) -> Array | dict[str, Array]:
    """The array of a .npy file, or the named arrays of a .npz file. Nothing is unpickled."""
    try:
        with Path(path).open("rb") as file:
            memory.require(os.fstat(file.fileno()).st_size, str(path))
            content = np.load(file, allow_pickle=False)
            if not isinstance(content, NpzFile):
                return content
            members = cast(zipfile.ZipFile, content.zip).infolist()
            memory.require(sum(x.file_size for x in members), str(path))
            if not all(x.filename.endswith(".npy") for x in members):
                raise ValueError("some other archive")
            return dict(cast(Mapping[str, Array], content))
    except OSError as error:
        raise NetcError(f"can't read {path}: {error.strerror or error}") from error
    except MemoryError as error:
        raise NetcError(f"{path} is damaged, or too large for memory: {error}") from error
    except _DAMAGE as error:
        raise NetcError(f"{path} is not a whole .npy or .npz file of numbers") from error


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write named arrays as .npz, or the only one as .npy."""
    buffer = io.BytesIO()
    if path.suffix == ".npz":
        with zipfile.ZipFile(buffer, "w") as archive:  # np.savez reserves the name `file`
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    elif path.suffix not in ("", ".npy"):
        raise NetcError(f"arrays aren't written as {path.suffix}: name a .npy or .npz file")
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
    if len(given) + len(missing) > len(declared):
        names = {x.name for x in declared}
        for name in [str(name) for name in given if name not in names]:
            close = get_close_matches(name, missing, n=1) if len(problems) < _LISTED else []
            problems.append(f"{name} is unknown" + "".join(f"; did you mean {x}?" for x in close))
    arrays: dict[str, Array] = {}
    wanted = np.dtype(real)
    for argument in declared:
        try:
            if argument.name in given:
                arrays[argument.name] = _converted(argument, given[argument.name], wanted)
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


def is_traced(value: object) -> bool:
    """Whether it stands for an array inside `jax.jit`, and so has a shape and no values."""
    core = getattr(sys.modules.get("jax"), "core", None)
    return core is not None and isinstance(value, core.Tracer)


def as_array(value: Any) -> Array:
    """From numpy, JAX, nested lists, or anything that speaks DLPack. A tracer stays as it is."""
    if is_traced(value):
        return value
    # DLPack can't carry all of numpy's arrays, nor JAX's sharded ones.
    own = any(hasattr(value, name) for name in ("__array_interface__", "addressable_shards"))
    if own or not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError):
        from .engine import from_dlpack

        return from_dlpack(value)


def _converted(argument: Argument, value: ArrayLike, real: np.dtype[Any]) -> Array:
    try:
        array = value if type(value) is np.ndarray else as_array(value)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise NetcError(f"is not an array: {error}") from error
    array = _shaped(argument, array)
    known = type(array) is np.ndarray
    match argument.type.kind:
        case Real():
            if array.dtype != real or not known or not array.flags.c_contiguous:
                array = _reals(array, real)
            return _in_range(argument, array) if known else array
        case Bool():
            exact = array.dtype.kind == "b" or (
                known and array.dtype.kind in "iu" and np.isin(array, (0, 1)).all()
            )
            if not exact:
                raise NetcError(f"must hold bools, or integers 0 and 1, unlike this {array.dtype}")
            return array.astype(np.bool_, copy=False)
        case Index(size):
            if array.dtype.kind not in "iu":
                raise NetcError(f"must hold integers, not {array.dtype}")
            if not known:  # narrowing mustn't wrap a stray index into the range
                return (array.clip(-1, size) if array.dtype == np.int64 else array).astype(np.int32)
            memory.require(4 * array.size, "as int32")
            if array.min() < 0 or int(array.max()) >= size:
                stray = array[(array < 0) | (array >= size)][0]
                raise NetcError(f"holds {stray}, but index<{size}> runs from 0 to {size - 1}")
            return array.astype(np.int32, copy=False)


def _reals(array: Array, real: np.dtype[Any]) -> Array:
    if array.dtype.kind != "f" and array.dtype.name != "bfloat16":
        pixels = f": {_PIXELS}" if array.dtype == np.uint8 else ""
        raise NetcError(f"must hold floating-point numbers, not {array.dtype}{pixels}")
    if is_traced(array):
        return array  # for runtime/tracing.py to convert, if jax has the type
    memory.require(array.size * real.itemsize, f"as {real}")
    try:
        with np.errstate(over="raise"):
            return np.asarray(array, real, order="C")
    except FloatingPointError:
        raise NetcError(f"holds a number too large for {real}") from None


def _in_range(argument: Argument, array: Array) -> Array:
    """`fmin` and `fmax` pass over NaNs, which are values like any other."""
    low, high = argument.range.low, argument.range.high
    if (low, high) == (-np.inf, np.inf):
        return array
    with np.errstate(over="ignore"):  # a value on a bound may have been rounded to float32
        low, high = min(low, float(np.float32(low))), max(high, float(np.float32(high)))
    if (low > -np.inf and np.fmin.reduce(array, None) < low) or (
        high < np.inf and np.fmax.reduce(array, None) > high
    ):
        stray = array[(array < low) | (array > high)][0]
        raise NetcError(f"holds {stray:g}, outside its range [{low:g}, {high:g}]")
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
    if hint and array.dtype == np.uint8 and argument.type.kind == REAL:
        hint += f", and {_PIXELS}"
    raise NetcError(f"has shape {list(array.shape)}, not [{expected}]{hint}")


def _layout_hint(argument: Argument, actual: Shape) -> str:
    shape = argument.type.shape
    if not argument.type.per_example:
        return ": is it transposed?" if sorted(actual) == sorted(shape) else ""
    if len(shape) > 1 and actual[-len(shape) :] == (*shape[1:], shape[0]):
        return f": it is channels-last; use np.moveaxis(x, -1, {-len(shape)})"
    if len(shape) > 1 and shape[0] == 1 and actual[1 - len(shape) :] == shape[1:]:
        return f": it has no axis for its one channel; use np.expand_dims(x, {-len(shape)})"
    if argument.role == "target" and len(shape) == len(actual) == 1:
        return f": for class numbers, use np.eye({argument.type.size})[labels]"
    return ""
