"""Weights: drawing a first set, and keeping them in safetensors files.

A file that netc writes has these metadata: `netc.format`, the version of this layout; `netc.net`,
the net's name; and `netc.consts`, the consts that the weights were made for, as a JSON object.
"""

import json
import os
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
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

FORMAT = 1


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
            raise NetcError(f"{argument.name} has no initialiser")
    return np.asarray(np.clip(values, argument.range.low, argument.range.high), np.float32)


def initialise(declared: Iterable[Argument], seed: int) -> dict[str, Array]:
    return {x.name: initial(x, generator(seed, x.name)) for x in declared}


@dataclass(frozen=True)
class WeightFile:
    tensors: Mapping[str, Array]
    metadata: Mapping[str, str]

    @property
    def consts(self) -> dict[str, object]:
        """Empty for a file that another program wrote."""
        return json.loads(self.metadata.get("netc.consts", "{}"))


def write_weights(
    path: str | os.PathLike[str],
    tensors: Mapping[str, Array],
    net: str,
    consts: Mapping[str, object],
) -> None:
    metadata = {"netc.format": str(FORMAT), "netc.net": net, "netc.consts": json.dumps(consts)}
    # safetensors stores an array's memory as it lies, whatever its strides
    contiguous = {name: np.asarray(x, order="C") for name, x in tensors.items()}
    write_atomically(path, safetensors.numpy.save(contiguous, metadata))


def read_weights(path: str | os.PathLike[str]) -> WeightFile:
    try:
        with cast(Any, safe_open(path, "np")) as file:
            names = file.keys()
            stored = WeightFile({x: file.get_tensor(x) for x in names}, file.metadata() or {})
        version = int(stored.metadata.get("netc.format", FORMAT))
        dict(stored.consts)
    except OSError as error:
        raise NetcError(f"can't read {path}: {error.strerror or error}") from error
    except (SafetensorError, ValueError, TypeError, AttributeError) as error:
        raise NetcError(f"{path} is not a whole safetensors file: {error}") from error
    if version > FORMAT:
        raise NetcError(f"{path} has format {version}, and this netc reads up to {FORMAT}: upgrade")
    return stored


def check_consts(
    path: str | os.PathLike[str], file: WeightFile, consts: Mapping[str, object]
) -> None:
    """Refuse weights that were made for another value of one of the net's consts."""
    ours, theirs = json.loads(json.dumps(consts)), file.consts
    differing = [name for name in ours if name in theirs and ours[name] != theirs[name]]
    if differing:
        made = ", ".join(f"{name} = {json.dumps(theirs[name])}" for name in differing)
        have = ", ".join(f"{name} = {json.dumps(ours[name])}" for name in differing)
        raise NetcError(f"{path} was made for {made}, but the net has {have}: change it with --set")
