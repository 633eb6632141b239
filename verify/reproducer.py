"""A failing module with its inputs and its expected output, as files that need no netc to run."""

import io
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..graph.errors import NetcError
from ..runtime.files import make_folder, write_atomically
from ..runtime.signature import ELEMENTS
from ..semantics.arrays import Array

VERSION = 1


@dataclass(frozen=True, eq=False)
class Reproducer:
    """The arrays are in the module's own layout."""

    text: str = field(repr=False)
    inputs: Sequence[Array] = field(repr=False)
    result: int
    """Which of the module's results is wrong."""
    expected: Array = field(repr=False)
    tolerance: Array = field(repr=False)
    """For each cell. It is infinite in the examples that weren't judged."""
    actual: Array = field(repr=False)
    about: Mapping[str, object] = field(default_factory=dict[str, object])

    def write(self, folder: str | os.PathLike[str]) -> None:
        path = Path(folder)
        check_vacant(path)
        make_folder(path)
        arrays = {f"input{number}": x for number, x in enumerate(self.inputs)}
        arrays |= {"expected": self.expected, "tolerance": self.tolerance, "actual": self.actual}
        for name, array in arrays.items():
            np.save(buffer := io.BytesIO(), array.astype("f4") if _is_bf16(array) else array)
            write_atomically(path / f"{name}.npy", buffer.getvalue())
        about = {
            "version": VERSION,
            "inputs": len(self.inputs),
            "bfloat16": [number for number, x in enumerate(self.inputs) if _is_bf16(x)],
            "result": self.result,
            **self.about,
        }
        write_atomically(path / "about.json", json.dumps(about, indent=2).encode() + b"\n")
        write_atomically(path / "module.mlir", self.text.encode())
        write_atomically(path / "run.py", Path(__file__).with_name("replay.py").read_bytes())


def _is_bf16(array: Array) -> bool:
    """A .npy file has no such type, so it is written as float32, which holds it exactly."""
    return array.dtype == ELEMENTS["bf16"]


def check_vacant(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise NetcError(f"a reproducer needs a new or an empty folder, unlike {folder}")
