"""`Net.configured_for`, `Net.open_weights`, `Net.load_weights` and `Net.save_weights`"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..dsl import Source
from ..dsl.consts import overrides
from ..graph.options import DType

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ..convert.fitting import LoadedWeights
    from ..runtime.photos import Preprocessing
    from ..semantics import Array
    from .net import Net

    Weights = Mapping[str, ArrayLike] | LoadedWeights | str | os.PathLike[str]
    """Arrays by name, a safetensors file, a checkpoint's .toml declaration, or `hf:ORG/NAME`."""


def configured(source: Source, weights: str | os.PathLike[str]) -> Source:
    """The source with the consts that a checkpoint declares, but for those already overridden."""
    from ..convert.checkpoint import find_checkpoint
    from ..convert.fitting import declared_consts

    consts = declared_consts(os.fspath(weights), find_checkpoint(weights), source)
    values = {**overrides(source.module, consts), **source.overrides}
    return Source(source.module, source.net, source.loss, values, source.texts)


def configured_for(net: Net, weights: str | os.PathLike[str]) -> Net:
    """The same net with a checkpoint's consts. Those given to `netc.load` stay as they are."""
    return type(net)(configured(net.source, weights), net.program().frozen)


def open_weights(
    net: Net, weights: Weights, dtype: DType = "f32", *, new_head: bool = False, seed: int = 0
) -> LoadedWeights:
    """Weights checked against the net, with their preprocessing and their classes' names.

    With `new_head`, these are drawn from `seed`: the last layer if its size has changed, and the
    layers that the net adds around the checkpoint's net.
    """
    from ..convert.checkpoint import find_checkpoint
    from ..convert.fitting import LoadedWeights, fit
    from ..runtime.arrays import REAL_DTYPES, checked

    real = REAL_DTYPES[dtype]
    if isinstance(weights, Mapping):
        return LoadedWeights(checked("weights", net.weights, weights, real))
    if isinstance(weights, LoadedWeights):
        return replace(weights, tensors=checked("weights", net.weights, weights.tensors, real))
    return fit(os.fspath(weights), find_checkpoint(weights), net.source, real, new_head, seed)


def load_weights(net: Net, weights: Weights, dtype: DType = "f32") -> dict[str, Array]:
    """Check weights against the net, and put them in signature order."""
    return open_weights(net, weights, dtype).tensors


def save_weights(
    net: Net,
    weights: Mapping[str, ArrayLike] | LoadedWeights,
    path: str | os.PathLike[str],
    *,
    preprocessing: Preprocessing | None = None,
    classes: Sequence[str] | None = None,
) -> None:
    """What `open_weights` gave keeps its preprocessing and classes, unless others are given."""
    import numpy as np

    from ..runtime.weights import write_weights

    arrays = weights if isinstance(weights, Mapping) else weights.tensors
    wide = any(np.asarray(x).dtype == np.float64 for x in arrays.values())
    loaded = open_weights(net, weights, "f64" if wide else "f32")
    write_weights(
        path,
        loaded.tensors,
        net.name,
        net.consts,
        preprocessing=preprocessing or loaded.preprocessing,
        classes=classes or loaded.classes,
    )
