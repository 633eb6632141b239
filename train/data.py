"""Fit stored columns to a net's inputs and targets, check all of them, and hold some out."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from ..graph.errors import NetcError
from ..graph.primitives import Argument
from ..graph.types import REAL, Index
from ..runtime.arrays import checked
from ..runtime.photos import Preprocessing
from ..runtime.weights import generator
from ..semantics.arrays import Array
from .settings import HELD_OUT
from .sources import Column, Data, Framing, Photos, Stored, read

_ALIASES = {
    "input": ("x", "image", "images", "input", "inputs", "data", "features", "arr_0"),
    "target": ("y", "label", "labels", "target", "targets", "arr_1"),
}
"""For a net's only input, and for its only target."""
_CHUNK = 1 << 22
"""The elements that are looked at together, so that a mapped file needn't fit in memory."""
_SAMPLE = 1 << 25
"""The most pixels that a mean and a deviation are taken from."""


@dataclass(frozen=True)
class Examples:
    """Some rows of columns that are named as the net names them, and laid out as it wants them.

    Pixels are still bytes, and classes still numbers.
    """

    columns: Mapping[str, Column]
    rows: Array

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class Dataset:
    declared: tuple[Argument, ...]
    train: Examples
    held_out: Examples
    classes: tuple[str, ...] | None
    preprocessing: Preprocessing | None
    fingerprint: int
    """A checksum of the examples, and of which are held out."""

    @property
    def labelled(self) -> bool:
        """Whether the data gives a class's number where the net takes probabilities."""
        return any(_is_number(x, self.train.columns[x.name]) for x in self.declared)

    def prepared(self, stored: Mapping[str, Array], real: Any) -> dict[str, Array]:
        """Rows of the columns, as a module's arguments."""
        arrays = dict(stored)
        for x in self.declared:
            rows = arrays[x.name]
            if _is_number(x, rows):
                arrays[x.name] = (rows[:, None] == np.arange(x.type.size)).astype(real)
            elif _is_pixels(x, rows) and self.preprocessing:
                arrays[x.name] = self.preprocessing.normalise(rows)
            elif x.type.kind == REAL and rows.dtype.kind in "biu":
                arrays[x.name] = rows.astype(real)
        return checked("data", self.declared, arrays, real)


def is_image(x: Argument) -> bool:
    return x.role == "input" and x.type.kind == REAL and x.type.rank == 3


def _is_pixels(x: Argument, column: Column) -> bool:
    return is_image(x) and column.dtype.kind in "iu"


def normalised(x: Argument, array: Array, preprocessing: Preprocessing) -> Array:
    """Integer images, or one of them, as training would give them to the net. Others stay."""
    if not _is_pixels(x, array):
        return array
    if array.shape == x.type.shape:
        return normalised(x, array[None], preprocessing)[0]
    pixels = _fitted(x, array, None)
    _scan("input", [x], {x.name: pixels}, False, 0)
    return preprocessing.normalise(np.asarray(pixels))


def _is_number(x: Argument, column: Column) -> bool:
    return x.type.kind == REAL and x.type.rank == 1 and len(column.shape) == 1


def open_data(
    declared: Sequence[Argument],
    data: Data,
    held_out: Data | float | None,
    seed: int,
    preprocessing: Preprocessing | None = None,
    known_classes: Sequence[str] | None = None,
    probabilities: bool = False,
) -> Dataset:
    """`preprocessing` and `known_classes` are those of the weights that training starts from.

    With `probabilities`, that is what a real target holds, as the default loss's does.
    """
    names = [x.name for x in declared]
    framing = Framing(declared[0].type.shape)
    if preprocessing:
        framing = replace(
            framing, crop=preprocessing.crop, interpolation=preprocessing.interpolation
        )
    stored = read(data, names, framing)
    share = HELD_OUT if held_out is None else held_out
    if not isinstance(share, int | float):
        stored = stored.holding_out(read(share, names, framing))
    elif not 0 <= share < 1:
        raise NetcError(f"the share to hold out must lie in [0, 1), not {share}")
    elif held_out is not None:
        stored = replace(stored, held_out={})

    parts = [_named(declared, x) for x in (stored.train, stored.held_out) if x]
    if not parts:
        raise NetcError(f"the data has no array for {', '.join(names)}")
    classes = _classes(declared, stored, parts[0], known_classes)
    parts = [{x.name: _fitted(x, each[x.name], classes) for x in declared} for each in parts]
    crc = 0
    for what, columns in zip(("data", "held-out data"), parts, strict=False):
        crc = _scan(what, declared, columns, probabilities, crc)
    train, *given = (Examples(x, np.arange(len(x[names[0]]))) for x in parts)
    if given:
        (held,) = given
        for x in declared:
            if _is_pixels(x, train.columns[x.name]) != _is_pixels(x, held.columns[x.name]):
                raise NetcError(f"{x.name} is pixels in one part of the data, and reals in another")
    else:
        assert isinstance(share, int | float)
        train, held = _split(train, declared[-1], share, seed)
    pixels = [x for x in declared if _is_pixels(x, train.columns[x.name])]
    if len({x.type.shape[0] for x in pixels}) > 1:
        raise NetcError(
            "images of different depths can't share a normalisation: give them as reals"
        )
    if pixels and not preprocessing:
        preprocessing = _statistics(train.columns[pixels[0].name], train.rows)
    crc = zlib.crc32(held.rows.tobytes(), crc)
    return Dataset(tuple(declared), train, held, classes, preprocessing, crc)


def _named(declared: Sequence[Argument], stored: Mapping[str, Column]) -> dict[str, Column]:
    named: dict[str, Column] = {}
    for x in declared:
        only = sum(other.role == x.role for other in declared) == 1
        aliases = _ALIASES[x.role] if only else ()
        keys = [x.name] if x.name in stored else [key for key in stored if key.lower() in aliases]
        if len(keys) != 1:
            also = f" (or {aliases[0]})" if aliases else ""
            raise NetcError(
                f"the data needs one array called {x.name}{also}, and has {', '.join(stored)}"
            )
        named[x.name] = stored[keys[0]]
    return named


def _count(x: Argument) -> int:
    """How many classes a target tells apart."""
    return x.type.kind.size if isinstance(x.type.kind, Index) else x.type.size


def _classes(
    declared: Sequence[Argument],
    stored: Stored,
    columns: Mapping[str, Column],
    known: Sequence[str] | None,
) -> tuple[str, ...] | None:
    """Classes that are given by name are numbered in sorted order, or as the weights have them."""
    target, classes = declared[-1], stored.classes
    labels = columns[target.name]
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "US":
        classes = tuple(np.unique(labels).astype(str).tolist())
        if known and set(classes) == set(known):
            classes = tuple(known)
    if classes and target.role == "target" and len(classes) != _count(target):
        raise NetcError(
            f"the data has {len(classes)} classes, and the net has {_count(target)}: "
            f"change the net, as by --set classes={len(classes)}"
        )
    return classes


def _fitted(x: Argument, column: Column, classes: Sequence[str] | None) -> Column:
    """A view of the column in the net's layout, with names of classes as their numbers."""
    if isinstance(column, Photos):
        return column
    shape, found = x.type.shape, column.shape[1:]
    if not column.ndim or not len(column):
        raise NetcError(f"the data's {x.name} has no examples")
    if column.dtype.kind in "US" and x.role == "target" and classes:
        names, places = np.unique(column, return_inverse=True)
        if unknown := [name for name in names.astype(str) if name not in classes]:
            raise NetcError(f"the held-out class {unknown[0]} is not in the training data")
        column = np.array([classes.index(name) for name in names.astype(str)])[places]
    if found == (1,) != shape:
        column, found = column[:, 0], ()
    if found == () and shape == (1,):
        return column[:, None]
    if found == () and x.role == "target" and x.type.rank == 1 and x.type.kind == REAL:
        return _whole(x, column)
    if found != shape and is_image(x):
        channels, *space = shape
        if found == (*space, channels):
            return np.moveaxis(column, -1, 1)
        if list(found) in (space, [1, *space], [*space, 1]):  # grey
            grey = column.reshape(len(column), 1, *space)
            return np.broadcast_to(grey, (len(column), *shape))
    if found != shape:
        wanted = ", ".join(map(str, ("examples", *shape)))
        raise NetcError(f"the data's {x.name} has shape {list(column.shape)}, not [{wanted}]")
    return _whole(x, column) if isinstance(x.type.kind, Index) else column


def _whole(x: Argument, column: Array) -> Array:
    """Labels often come as floats, as from a table of numbers."""
    if column.dtype.kind in "iu":
        return column
    if (
        column.dtype.kind not in "bf"
        or not ((column == np.rint(column)) & (abs(column) < 2**31)).all()
    ):
        raise NetcError(f"the data's {x.name} must hold whole numbers, and doesn't")
    return column.astype(np.int64)


def _scan(
    what: str,
    declared: Sequence[Argument],
    columns: Mapping[str, Column],
    probabilities: bool,
    crc: int,
) -> int:
    """Refuse any value that the net can't take, and continue a checksum over all of them."""
    if len({len(x) for x in columns.values()}) > 1:
        counts = ", ".join(f"{len(x):,} of {name}" for name, x in columns.items())
        raise NetcError(f"the {what} has different numbers of examples: {counts}")
    for x in declared:
        column = columns[x.name]
        if column.dtype.kind not in "biuf":
            raise NetcError(f"the {what}'s {x.name} must hold numbers, not {column.dtype}")
        for start, chunk in _chunks(column):
            wrong, rule = _misfits(x, chunk, probabilities)
            if wrong.any():
                first = tuple(np.argwhere(wrong)[0])
                raise NetcError(
                    f"example {start + first[0]} of the {what} has {chunk[first]} "
                    f"in {x.name}, but {rule}"
                )
            crc = zlib.crc32(chunk.data, crc)
    return crc


def _chunks(column: Column) -> Iterator[tuple[int, Array]]:
    rows = max(_CHUNK // prod(column.shape[1:]), 1)
    for start in range(0, len(column), rows):
        yield start, np.ascontiguousarray(column[np.arange(start, min(start + rows, len(column)))])


def _misfits(x: Argument, chunk: Array, probabilities: bool) -> tuple[Array, str]:
    if _is_pixels(x, chunk):
        count, kind = 256, "pixels"
    elif isinstance(x.type.kind, Index) or _is_number(x, chunk):
        count, kind = _count(x), "labels" if x.role == "target" else "indices"
    elif probabilities and x.role == "target":
        return ~((chunk >= 0) & (chunk <= 1)), "probabilities run from 0 to 1"
    elif x.type.kind == REAL:
        return ~(abs(chunk) <= np.finfo(np.float32).max), "values must be finite in float32"
    else:
        return (chunk != 0) & (chunk != 1), "a bool is 0 or 1"
    return (chunk < 0) | (chunk > count - 1), f"{kind} run from 0 to {count - 1}"


def _split(
    examples: Examples, target: Argument, share: float, seed: int
) -> tuple[Examples, Examples]:
    """Hold out a random share: the same share of each class, if the labels are classes."""
    order = generator(seed, "held out").permutation(len(examples))
    labels = examples.columns[target.name]
    if len(labels.shape) == 1 and labels.dtype.kind in "iu":
        order = order[np.argsort(labels[order], kind="stable")]
    count = min(max(round(share * len(order)), share > 0), len(order) - 1)
    held = np.zeros(len(order), bool)
    held[order[((np.arange(count) + 0.5) * len(order) / max(count, 1)).astype(int)]] = True
    return replace(examples, rows=np.flatnonzero(~held)), replace(
        examples, rows=np.flatnonzero(held)
    )


def _statistics(column: Column, rows: Array) -> Preprocessing:
    """The mean and deviation of each channel, from a histogram of evenly spaced examples."""
    every = -(-len(rows) * prod(column.shape[1:]) // _SAMPLE)
    pixels, levels = column[rows[::every]].astype(np.uint8), np.arange(256) / 255
    counts = [np.bincount(x.ravel(), minlength=256) for x in pixels.swapaxes(0, 1)]
    mean = [float(np.average(levels, weights=n)) for n in counts]
    variance = [np.average((levels - m) ** 2, weights=n) for m, n in zip(mean, counts, strict=True)]
    return Preprocessing(tuple(mean), tuple(max(float(x) ** 0.5, 1 / 255) for x in variance))
