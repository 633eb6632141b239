"""IREE as a backend, on this machine's CPU."""

# pyright: reportMissingTypeStubs=false, reportUnknownMemberType=false
# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false

from importlib.metadata import version
from threading import Lock
from typing import Any

import numpy as np

from ..graph.errors import NetcError, extra
from ..semantics.arrays import Array
from .backend import Backend, EngineFailure, Facts, Loaded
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
        versions = {name: version(name) for name in ("iree-base-compiler", "iree-base-runtime")}
        return Facts("IREE on the CPU", "portable", False, versions)

    def load(self, text: str) -> Loaded:
        return _Executable(text)


class _Executable:
    def __init__(self, text: str) -> None:
        self.arguments, self.results = read_signature(text)
        try:
            code = tools.compile_str(text, extra_args=FLAGS)
        except tools.CompilerToolError as error:
            raise EngineFailure(f"IREE can't compile the module: {error}") from None
        self._main: Any = runtime.load_vm_flatbuffer(code, driver="local-task")["main"]
        self._running = Lock()

    def __call__(self, *arrays: Array) -> list[Array]:
        with self._running:
            returned = self._main(
                *(np.asarray(x, order="C") for x in fitted(self.arguments, arrays))
            )
        values = [returned] if len(self.results) == 1 else returned or ()
        return [
            np.array(x.to_host(), slot.dtype) for x, slot in zip(values, self.results, strict=True)
        ]
