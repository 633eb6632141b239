"""`Net.read_photos`"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..graph.errors import NetcError
from ..graph.types import REAL

if TYPE_CHECKING:
    from ..runtime.photos import Preprocessing
    from ..semantics import Array
    from .net import Net


def read_photos(
    net: Net,
    paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    preprocessing: Preprocessing | None,
) -> Array:
    """The net's input for one photo, or a batch for a list of them."""
    import numpy as np

    from ..runtime.photos import read_photo

    image, *others = net.program().inputs
    if others or image.type.kind != REAL:
        raise NetcError(f"{net.name} doesn't take just one image: give its inputs as arrays")
    if preprocessing is None:
        raise NetcError(
            "these weights don't say how a photo is prepared, and a guess would give wrong "
            "results: declare their [preprocessing] in a .toml file, or give a prepared .npy file"
        )
    if isinstance(paths, str | os.PathLike):
        return read_photo(paths, image.shape, preprocessing)
    if not paths:
        raise NetcError("there are no photos to read")
    return np.stack([read_photo(path, image.shape, preprocessing) for path in paths])
