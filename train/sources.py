"""Reading data in the forms that people keep it, as named columns with a row for each example."""

import os
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..graph.errors import NetcError
from ..graph.types import Shape
from ..runtime.arrays import as_array, read_arrays
from ..runtime.memory import capacity
from ..runtime.photos import Interpolation, is_photo, read_pixels
from ..semantics.arrays import Array

Data = str | os.PathLike[str] | Mapping[str, ArrayLike] | tuple[ArrayLike, ...]

HELD_OUT_NAMES = "val", "valid", "validation", "test"
"""In order of preference."""
_SPLIT = "|".join(("train", *HELD_OUT_NAMES))
_CIFAR_IMAGE = 3, 32, 32


@dataclass(frozen=True)
class Framing:
    """How a photo becomes pixels."""

    shape: Shape
    crop: float = 1.0
    interpolation: Interpolation = "bilinear"


class Photos:
    """Indexes like an array of pixels, and decodes them when asked."""

    dtype = np.dtype(np.uint8)

    def __init__(self, paths: Sequence[Path], framing: Framing) -> None:
        self._paths, self._framing = paths, framing
        self.shape = (len(paths), *framing.shape)

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, rows: Array) -> Array:
        how, pixels = self._framing, np.empty((len(rows), *self.shape[1:]), np.uint8)

        def decode(at: int) -> None:
            path = self._paths[int(rows[at])]
            pixels[at] = read_pixels(path, how.shape, how.crop, how.interpolation)

        with ThreadPoolExecutor(os.cpu_count()) as threads:
            list(threads.map(decode, range(len(rows))))
        return pixels


Column = Array | Photos


@dataclass(frozen=True)
class Stored:
    """Columns by the names that they were stored under. Labels may be the names of classes."""

    train: Mapping[str, Column]
    held_out: Mapping[str, Column] = field(default_factory=dict[str, Column])
    classes: tuple[str, ...] | None = None
    """The names of labels that are numbers."""

    def holding_out(self, other: "Stored") -> "Stored":
        """With the other's held-out part in place of its own, or else with all of the other."""
        if self.classes and other.classes and self.classes != other.classes:
            raise NetcError(
                f"the data numbers its classes {', '.join(self.classes)}, "
                f"and the held-out data {', '.join(other.classes)}"
            )
        return Stored(self.train, other.held_out or other.train, self.classes)


def read(data: Data, names: Sequence[str], framing: Framing) -> Stored:
    """`names` are the net's inputs and targets, which a tuple gives in order."""
    if isinstance(data, tuple):
        if len(data) != len(names):
            raise NetcError(f"the data has {len(data)} arrays, for {', '.join(names)}")
        data = dict(zip(names, data, strict=True))
    if isinstance(data, Mapping):
        return _by_split({key: as_array(x) for key, x in data.items()}, names)
    if not isinstance(data, str | os.PathLike):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise NetcError(f"data is a path, or a tuple or dict of arrays for {', '.join(names)}")
    path = Path(data)
    try:
        if path.is_dir():
            return _folder(path, names, framing)
        if path.suffix == ".bin":
            return Stored(_cifar([path]), classes=_cifar_classes(path.parent))
        content = _mapped(path) if path.suffix == ".npy" else read_arrays(path)
    except OSError as error:
        raise NetcError(f"can't read {error.filename or path}: {error.strerror}") from error
    return _by_split(content if isinstance(content, dict) else {"x": content}, names)


def _folder(folder: Path, names: Sequence[str], framing: Framing) -> Stored:
    entries = _visible(folder)
    if batches := [x for x in entries if x.match("data_batch_*.bin")]:
        test = [x for x in entries if x.name == "test_batch.bin"]
        return Stored(_cifar(batches), _cifar(test) if test else {}, _cifar_classes(folder))
    if arrays := [x for x in entries if x.suffix == ".npy"]:
        return _by_split({x.stem: _mapped(x) for x in arrays}, names)
    folders = {x.name: x for x in entries if x.is_dir()}
    splits = {name.lower(): x for name, x in folders.items()}
    # In a folder of classes, one may well be `train`, beside `car` and `plane`.
    held = next((splits[x] for x in HELD_OUT_NAMES if x in splits), None)
    if "train" in splits and (held or len(splits) == 1):
        train = _folder(splits["train"], names, framing)
        return train.holding_out(_folder(held, names, framing)) if held else train
    if not folders:
        raise NetcError(
            f"{folder} has no folder of photos for each class, no .npy files, "
            "and none of CIFAR-10's data_batch_*.bin"
        )
    return Stored(_photos(folders, framing))


def _visible(folder: Path) -> list[Path]:
    return sorted(x for x in folder.iterdir() if not x.name.startswith((".", "__MACOSX")))


def _photos(classes: Mapping[str, Path], framing: Framing) -> dict[str, Column]:
    def under(folder: Path) -> list[Path]:
        return [y for x in _visible(folder) for y in (under(x) if x.is_dir() else [x])]

    paths: list[Path] = []
    labels: list[str] = []
    for name, folder in classes.items():
        if not (found := [x for x in under(folder) if is_photo(x)]):
            raise NetcError(f"{folder} has no photos, and each folder there stands for a class")
        paths += found
        labels += [name] * len(found)
    photos = Photos(paths, framing)
    fits = prod(photos.shape) < capacity() // 4
    return {"x": photos[np.arange(len(photos))] if fits else photos, "y": np.array(labels)}


def _cifar(files: Sequence[Path]) -> dict[str, Column]:
    """Each record is a label's byte, and then the red, green and blue planes."""
    record = 1 + prod(_CIFAR_IMAGE)
    for file in files:
        if (size := file.stat().st_size) % record or not size:
            raise NetcError(f"{file} is no whole CIFAR-10 batch, whose records have {record} bytes")
    rows = np.concatenate([np.fromfile(x, np.uint8) for x in files]).reshape(-1, record)
    return {"x": rows[:, 1:].reshape(-1, *_CIFAR_IMAGE), "y": rows[:, 0]}


def _cifar_classes(folder: Path) -> tuple[str, ...] | None:
    file = folder / "batches.meta.txt"
    return tuple(file.read_text("utf-8-sig", "replace").split()) if file.is_file() else None


def _mapped(path: Path) -> Array:
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        raise NetcError(f"{path} is not a whole .npy file of numbers") from error


def _by_split(arrays: Mapping[str, Array], names: Sequence[str]) -> Stored:
    """`x_train` and `train_x` are the column `x` for training, as is `x` itself."""
    splits: dict[str, dict[str, Array]] = {}
    for key, array in arrays.items():
        marked = re.fullmatch(rf"({_SPLIT})[_.-](.+)|(.+)[_.-]({_SPLIT})", key, re.IGNORECASE)
        split, name = "train", key
        if marked and key not in names:
            split, name = (marked[1] or marked[4]).lower(), marked[2] or marked[3]
        if splits.setdefault(split, {}).setdefault(name, array) is not array:
            raise NetcError(f"the data has two arrays for {name} in its {split} split")
    if not splits:
        raise NetcError("the data has no arrays")
    train = splits.pop("train" if "train" in splits else next(iter(splits)))
    classes = None if "classes" in names else train.pop("classes", None)
    held_out = next((splits[x] for x in HELD_OUT_NAMES if x in splits), dict[str, Array]())
    return Stored(train, held_out, None if classes is None else tuple(map(str, np.ravel(classes))))
