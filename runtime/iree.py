"""IREE as a backend, on this machine's CPU."""

# pyright: reportMissingTypeStubs=false, reportUnknownMemberType=false
# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false

from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from threading import Lock
from typing import Any, cast

import numpy as np

from ..graph.errors import NetcError, extra
from ..semantics.arrays import Array
from . import memory
from .backend import Backend, EngineFailure, Facts, Loaded
from .cache import cached
from .signature import fitted, read_signature

with extra("iree", "the IREE engine"):
    from iree import runtime
    from iree.compiler import tools

FLAGS = (
    "--iree-input-type=stablehlo",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-input-demote-i64-to-i32=false",
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
)


class Iree(Backend):
    def __init__(self, device: str | None = None) -> None:
        if device not in (None, "cpu"):
            raise NetcError(f"the IREE engine runs on the CPU only, not on {device}")

    @property
    def facts(self) -> Facts:
        return Facts("IREE on the CPU", "portable", False, _versions())

    def load(self, text: str) -> Loaded:
        return _Executable(text)


class _Executable:
    def __init__(self, text: str) -> None:
        self.arguments, self.results = read_signature(text)
        memory.require(sum(x.nbytes for x in self.arguments + self.results), "the module")
        # IREE's own loader has no float64 maths library, so the system's must link such a module.
        flags = (*FLAGS, f"--iree-llvmcpu-link-embedded={str('f64' not in text).lower()}")
        self._main: Any = cached((text, flags, _versions()), lambda: _compile(text, flags), _load)
        self._running = Lock()

    def __call__(self, *arrays: Array) -> list[Array]:
        given = [np.asarray(x, order="C") for x in fitted(self.arguments, arrays)]
        try:
            with self._running:
                returned = self._main(*given)
        except (RuntimeError, ValueError) as error:
            raise EngineFailure(f"IREE can't run the module: {_gist(str(error))}") from None
        values = [returned] if len(self.results) == 1 else returned or ()
        pairs = zip(values, self.results, strict=True)
        return [np.array(x.to_host(), slot.dtype) for x, slot in pairs]


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in ("iree-base-compiler", "iree-base-runtime")}


def _compile(text: str, flags: Sequence[str]) -> bytes:
    try:
        return cast(bytes, tools.compile_str(text, extra_args=flags))
    except tools.CompilerToolError as error:
        raise EngineFailure(f"IREE can't compile the module: {_gist(str(error))}") from None


def _load(code: bytes) -> Any:
    return runtime.load_vm_flatbuffer(code, driver="local-task")["main"]


def _gist(diagnostics: str) -> str:
    """The first error, without the pages of IR or stack around it."""
    lines = diagnostics.splitlines()
    errors = (x for x in lines if "error" in x or "Assertion" in x)
    return next(errors, " ".join(lines[:2]))[:400]
