"""`netc.import_onnx`"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ..graph.errors import NetcError, extra
from .net import Net, loads

if TYPE_CHECKING:
    from ..semantics import Array


@dataclass(frozen=True)
class Imported:
    net: Net
    weights: dict[str, Array] = field(repr=False)
    text: str = field(repr=False)
    cautions: tuple[str, ...]
    """Where the net would not train as the model did."""

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> tuple[Path, Path]:
        """Write NAME.net and NAME.safetensors. Only with `force` may they exist already."""
        from ..runtime.files import write_atomically

        source, weights = destinations(Path(path), force)
        self.net.save_weights(self.weights, weights)
        write_atomically(source, self.text.encode())
        return source, weights


def destinations(path: Path, force: bool) -> tuple[Path, Path]:
    if path.suffix != ".net":
        raise NetcError(f"the source's file must end in .net, and {path} doesn't")
    files = path, path.with_suffix(".safetensors")
    for file in files:
        if file.is_dir():
            raise NetcError(f"can't write {file}: it is a folder")
        if file.exists() and not force:
            raise NetcError(f"{file} exists, and may have been changed since: --force replaces it")
    return files


def import_onnx(
    model: str | os.PathLike[str],
    /,
    *,
    batch: bool = True,
    sizes: Mapping[str, int] | None = None,
    name: str | None = None,
) -> Imported:
    """Translate an ONNX file into a net and its weights, or list all that has no translation.

    The first axis of every input and output is the batch; without `batch`, each whole tensor is
    one example. `sizes` fixes the inputs' other symbolic sizes.
    """
    with extra("onnx", "importing an ONNX model"):
        from ..convert.onnx.reading import read
        from ..convert.onnx.translate import translate
        from ..convert.onnx.writing import write

    path = Path(model)
    written = write(translate(read(path), batch, sizes or {}), name or path.stem)
    net = loads(written.text)
    wide = any(x.itemsize == 8 for x in written.weights.values())
    weights = net.load_weights(written.weights, "f64" if wide else "f32")
    return Imported(net, weights, written.text, written.cautions)
