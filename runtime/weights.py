"""Weights: drawing a first set, and keeping them in safetensors files.

A file that netc writes has these metadata: `netc.format`, the version of this layout; `netc.net`,
the net's name; and `netc.consts`, the consts that the weights were made for, as a JSON object. It
may have `netc.preprocessing` and `netc.classes`, both JSON too. Tensors named `optimizer.*` belong
to a training run, and are no weights.
"""

import json
import os
import shlex
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import ml_dtypes  # noqa: F401  # pyright: ignore[reportUnusedImport]  # gives numpy bfloat16
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from ..graph.errors import NetcError
from ..graph.primitives import Argument
from ..graph.weights import Fill, Normal, Uniform
from ..semantics.arrays import Array
from .files import write_atomically
from .memory import require
from .photos import Preprocessing

FORMAT = 1
_PICKLES = (".pt", ".pth", ".bin", ".ckpt", ".pkl")


def generator(seed: int, name: str) -> np.random.Generator:
    """A stream of its own for each name, so that adding a layer changes no other layer's draw."""
    if seed < 0:
        raise NetcError(f"a seed can't be negative, as {seed} is")
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


def initial(argument: Argument, rng: np.random.Generator) -> Array:
    shape = argument.type.shape
    match argument.initialiser:
        case Fill(value):
            values = np.full(shape, value)
        case Normal(std, mean):
            values = mean + std * rng.standard_normal(shape, np.float32)
        case Uniform(low, high):
            values = low + (high - low) * rng.random(shape, np.float32)
        case None:
            raise NetcError(f"{argument.name} is declared `= none`: it can only come from weights")
    return np.asarray(np.clip(values, argument.range.low, argument.range.high), np.float32)


def initialise(declared: Iterable[Argument], seed: int) -> dict[str, Array]:
    weights = tuple(declared)
    require(4 * sum(x.type.size for x in weights), "drawing the weights")
    return {x.name: initial(x, generator(seed, x.name)) for x in weights}


@dataclass(frozen=True)
class WeightFile:
    tensors: Mapping[str, Array]
    metadata: Mapping[str, str]

    @property
    def net(self) -> str | None:
        return self.metadata.get("netc.net")

    @property
    def consts(self) -> dict[str, object]:
        """Empty for a file that another program wrote."""
        return dict(json.loads(self.metadata.get("netc.consts", "{}")))

    @property
    def preprocessing(self) -> Preprocessing | None:
        text = self.metadata.get("netc.preprocessing")
        return None if text is None else Preprocessing.from_json(text)

    @property
    def classes(self) -> tuple[str, ...] | None:
        text = self.metadata.get("netc.classes")
        return None if text is None else tuple(map(str, json.loads(text)))


def write_weights(
    path: str | os.PathLike[str],
    tensors: Mapping[str, Array],
    net: str,
    consts: Mapping[str, object],
    *,
    preprocessing: Preprocessing | None = None,
    classes: Sequence[str] | None = None,
    metadata: Mapping[str, str] | None = None,
) -> None:
    ours = {"netc.format": str(FORMAT), "netc.net": net, "netc.consts": json.dumps(consts)}
    if preprocessing:
        ours["netc.preprocessing"] = preprocessing.to_json()
    if classes:
        ours["netc.classes"] = json.dumps(list(classes))
    # safetensors stores an array's memory as it lies, whatever its strides
    contiguous = {name: np.asarray(x, order="C") for name, x in tensors.items()}
    write_atomically(path, safetensors.numpy.save(contiguous, {**(metadata or {}), **ours}))


def read_weights(path: str | os.PathLike[str]) -> WeightFile:
    try:
        with cast(Any, safe_open(path, "np")) as file:
            names = file.keys()
            stored = WeightFile({x: file.get_tensor(x) for x in names}, file.metadata() or {})
        version = int(stored.metadata.get("netc.format", FORMAT))
        if version <= FORMAT:
            _ = stored.consts, stored.preprocessing, stored.classes
    except OSError as error:
        if os.path.isdir(path):  # noqa: PTH112  # which never raises
            raise NetcError(f"{path} is a folder: name the .safetensors file in it") from error
        raise NetcError(f"can't read {path}: {error.strerror or error}") from error
    except (SafetensorError, ValueError, TypeError, AttributeError, NetcError) as error:
        pickle = "; netc loads no pickle, so convert it first" * (Path(path).suffix in _PICKLES)
        raise NetcError(f"{path} is not a whole safetensors file: {error}{pickle}") from error
    if version > FORMAT:
        raise NetcError(f"{path} has format {version}, and this netc reads up to {FORMAT}: upgrade")
    return stored


def check_consts(
    path: str | os.PathLike[str], made_for: Mapping[str, object], consts: Mapping[str, object]
) -> None:
    """Refuse weights that were made for another value of one of the net's consts."""
    ours, theirs = json.loads(json.dumps([consts, made_for]))
    differing = [name for name in ours if name in theirs and ours[name] != theirs[name]]
    if differing:
        made = ", ".join(f"{name} = {json.dumps(theirs[name])}" for name in differing)
        have = ", ".join(f"{name} = {json.dumps(ours[name])}" for name in differing)
        options = shlex.join(x for n in differing for x in ("--set", f"{n}={_literal(theirs[n])}"))
        raise NetcError(f"{path} was made for {made}, but the net has {have}: use {options}")


def _literal(value: object) -> str:
    """As `--set` reads it."""
    match value:
        case None:
            return "none"
        case list():
            return f"[{','.join(map(_literal, cast(list[object], value)))}]"
        case "same" | "symmetric" | "valid":
            return str(value)
        case _:
            return json.dumps(value, ensure_ascii=False)
