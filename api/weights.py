"""`Net.load_weights` and `Net.save_weights`"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..graph.options import DType

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ..semantics import Array
    from .net import Net

    Weights = Mapping[str, ArrayLike] | str | os.PathLike[str]
    """Arrays by name, or a safetensors file of them."""


def load_weights(net: Net, weights: Weights, dtype: DType = "f32") -> dict[str, Array]:
    """Check weights against the net, and put them in signature order."""
    from ..runtime.arrays import REAL_DTYPES, checked
    from ..runtime.weights import check_consts, read_weights

    if isinstance(weights, Mapping):
        return checked("weights", net.weights, weights, REAL_DTYPES[dtype])
    file = read_weights(weights)
    check_consts(weights, file, net.consts)
    return checked(f"weights in {weights}", net.weights, file.tensors, REAL_DTYPES[dtype])


def save_weights(net: Net, weights: Mapping[str, ArrayLike], path: str | os.PathLike[str]) -> None:
    import numpy as np

    from ..runtime.weights import write_weights

    wide = any(np.asarray(x).dtype == np.float64 for x in weights.values())
    tensors = net.load_weights(weights, "f64" if wide else "f32")
    write_weights(path, tensors, net.name, net.consts)
