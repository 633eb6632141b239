"""Compile and run StableHLO through PJRT."""

# jax's stubs leave much of its extension interface untyped.
# pyright: reportMissingTypeStubs=false, reportUnknownMemberType=false
# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false
# pyright: reportAttributeAccessIssue=false, reportUnknownLambdaType=false

import os
import pickle
import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cache, partial
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Lock
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, Self

import jax
import jaxlib.version
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.interpreters import ad, batching, mlir
from jaxlib import xla_client
from numpy.typing import NDArray

from ..graph.errors import NetcError
from . import memory
from .cache import cached
from .signature import Slot, fitted, read_signature

Array = NDArray[Any]
Device = Any
"""A `jax.Device`."""
Buffer = Any
"""An array on a device, which may not have been computed yet."""

ALIGNMENT = 64
_environment = Lock()
_streams: dict[int, Device] = {}


def default_device() -> Device:
    """The GPU when there is one, and otherwise the CPU."""
    first = jax.local_devices()[0]
    return first if first.platform == "gpu" else jax.local_devices(backend="cpu")[0]


def describe(device: Device) -> str:
    if device.platform == "cpu":
        return f"CPU ({cores()} core{'s' * (cores() > 1)})"
    return f"{device.platform.upper()} ({device.device_kind})"


def tuned_target(device: Device) -> Literal["cpu", "gpu"]:
    return "cpu" if device.platform == "cpu" else "gpu"


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_stream(number: int) -> Device:
    """The CPU through a client of its own for each number, on which a run takes one core.

    The default client spreads every op over a pool of threads, which costs small ops more than it
    gains, and makes concurrent runs compete. Only this variable sets the size of a client's pool.
    """
    with _environment:
        if number not in _streams:
            before = os.environ.get("PJRT_NPROC")
            os.environ["PJRT_NPROC"] = "1"
            try:
                client = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
            finally:
                del os.environ["PJRT_NPROC"]
                os.environ.update({} if before is None else {"PJRT_NPROC": before})
            (_streams[number],) = client.local_devices()
        return _streams[number]


def put(arrays: Sequence[Array], device: Device) -> list[Buffer]:
    """On the CPU, a buffer may share its array's memory."""
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        return jax.block_until_ready(jax.device_put(list(arrays), device))


def aligned(array: Array) -> Array:
    """The array, in memory that XLA:CPU can read in place.

    It would copy a large one on a thread of its own, and then go on to run the module there.
    """
    if array.nbytes < 1 << 16 or (array.flags.c_contiguous and array.ctypes.data % ALIGNMENT == 0):
        return array
    return aligned_copy(array)


def aligned_copy(array: Array) -> Array:
    memory = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    moved = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def from_dlpack(tensor: object) -> Array:
    """For what numpy can't take itself: bfloat16, and a GPU's memory."""
    with jax.enable_x64(True):
        return np.asarray(jax.numpy.from_dlpack(tensor))


def fetch(buffers: Sequence[Buffer]) -> list[Array]:
    """Wait for the buffers, and give their memory over to arrays that may be written."""
    return [_writable(np.asarray(x)) for x in jax.device_get(list(buffers))]


def _writable(array: Array) -> Array:
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array)).view(array.dtype)


class Executable:
    """A module's `@main`, compiled as it stands. `options` are XLA's.

    The first `scratch` results are not returned: each run leaves their memory to a later one.
    The machine code is kept on disk, unless it is a plugin's, of which we can't tell the version.
    """

    def __init__(
        self,
        text: str,
        device: Device = None,
        *,
        options: Mapping[str, Any] | None = None,
        scratch: int = 0,
        plugin: bool = False,
    ) -> None:
        self.device: Device = device or default_device()
        self._spare: SimpleQueue[list[Buffer]] = SimpleQueue()
        chosen, fresh = dict(options or {}), list[_Code]()
        self._code_for: Callable[[Device], _Code] = lambda on: _compile(text, on, chosen, scratch)

        def build() -> bytes:
            fresh.append(code := self._code_for(self.device))
            return pickle.dumps(code._replace(compiled=serialize(code.compiled)))

        def load(content: bytes) -> _Code:
            self._code_for = partial(_deserialized, content)
            return fresh[0] if fresh else _deserialized(content, self.device)

        try:
            key = text, chosen, scratch, _toolchain(self.device)
            code = self._code_for(self.device) if plugin else cached(key, build, load)
        except jax.errors.JaxRuntimeError:
            if not fresh:
                raise
            code = fresh[0]  # XLA can run some ops that it can't serialize
        self.arguments, self._compiled = code.arguments, code.compiled
        self._scratch, self.results = code.results[:scratch], code.results[scratch:]
        memory.require(code.nbytes, "the compiled module", _capacity(self.device))

    def on(self, device: Device) -> Self:
        """The same machine code, loaded for another of the CPU's streams."""
        other = copy(self)
        other.device, other._spare = device, SimpleQueue()
        other._compiled = self._code_for(device).compiled
        return other

    def release(self) -> None:
        """Give up the memory that runs have left for later ones."""
        self._spare = SimpleQueue()

    def __call__(self, *arrays: Array) -> list[Array]:
        return fetch(self.launch(fitted(self.arguments, arrays)))

    def launch(self, values: Sequence[Array | Buffer]) -> list[Buffer]:
        """Start a run, and don't wait for it."""
        with self.lend(values) as results:
            return results[len(self._scratch) :]

    @contextmanager
    def lend(self, values: Sequence[Array | Buffer]) -> Generator[list[Buffer]]:
        """Start a run, whose scratch results too may be read until the block ends."""
        try:
            spare = self._spare.get_nowait()
        except Empty:
            spare = [np.empty(slot.shape, slot.dtype) for slot in self._scratch]
        with jax.enable_x64(True):
            results = self._compiled(*spare, *values)
        yield results
        if spare:
            self._spare.put(results[: len(spare)])


class _Code(NamedTuple):
    compiled: Any
    arguments: tuple[Slot, ...]
    results: tuple[Slot, ...]
    nbytes: int
    """What one run needs."""


def _compile(text: str, device: Device, options: dict[str, Any], scratch: int) -> _Code:
    arguments, results = read_signature(text)
    nbytes = sum(x.nbytes for x in arguments + results)
    memory.require(nbytes, "the module", _capacity(device))
    place = jax.sharding.make_single_device_sharding(device)
    call = jax.jit(
        lambda *arrays: _call.bind(*arrays[scratch:], text=text, results=results),
        donate_argnums=range(scratch),
        keep_unused=True,
        in_shardings=place,
        out_shardings=place,
    )
    with jax.enable_x64(True):
        shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in results[:scratch] + arguments]
        compiled = call.lower(*shapes).compile(options)
    nbytes += getattr(compiled.memory_analysis(), "temp_size_in_bytes", 0)
    return _Code(compiled, arguments, results, nbytes)


def _deserialized(content: bytes, device: Device) -> _Code:
    code: _Code = pickle.loads(content)
    loaded = deserialize_and_load(*code.compiled, backend=device.client, execution_devices=[device])
    return code._replace(compiled=loaded)


def _toolchain(device: Device) -> object:
    """All but the module and the CPU that the machine code depends on."""
    pool = [cores(), *map(os.environ.get, ("PJRT_NPROC", "NPROC"))]
    is_stream = device in list(_streams.values())
    return (
        (sys.version, jax.__version__, jaxlib.version.__version__, _own_source()),
        (device.client.platform_version, device.platform, device.device_kind, device.id),
        (getattr(device, "compute_capability", None), "one" if is_stream else pool),
        (os.environ.get("XLA_FLAGS"), sorted(jax.config.values.items())),
    )


@cache
def _own_source() -> list[bytes]:
    """This file wraps the module, and these two say what is stored with it."""
    return [Path(__file__).with_name(x).read_bytes() for x in ("engine.py", "signature.py")]


def _capacity(device: Device) -> int | None:
    return None if device.platform == "cpu" else (device.memory_stats() or {}).get("bytes_limit")


# A module as a jax primitive, so that `jax.jit` compiles, caches and dispatches it.


def traced(text: str) -> Callable[..., list[Any]]:
    """The module's `@main`, to call inside a function that jax is tracing."""
    _, results = read_signature(text)
    return lambda *arrays: _call.bind(*arrays, text=text, results=results)


def _result_types(*_: Any, text: str, results: Sequence[Slot]) -> list[Any]:
    return [jax.core.ShapedArray(x.shape, x.dtype) for x in results]


def _inline(context: Any, *operands: Any, text: str, results: Sequence[Slot]) -> list[Any]:
    outer, module = context.module_context, ir.Module.parse(text)
    types = ir.SymbolTable(module.operation)["main"].type.results
    name = mlir.merge_mlir_modules(outer.module, "netc", module, dst_symtab=outer.symbol_table)
    callee: dict[str, Any] = {"callee": ir.FlatSymbolRefAttr.get(name)}
    return list(ir.Operation.create("func.call", types, list(operands), callee).results)


def _mapped(arrays: Sequence[Any], axes: Sequence[int | None], **module: Any) -> tuple[Any, Any]:
    """Under `jax.vmap`, one run for each element."""
    mapped = {
        n: jax.numpy.moveaxis(arrays[n], at, 0) for n, at in enumerate(axes) if at is not None
    }
    results = jax.lax.map(
        lambda own: _call.bind(*(own.get(n, x) for n, x in enumerate(arrays)), **module), mapped
    )
    return results, [0] * len(results)


def _differentiated(*_: Any, **__: Any) -> Any:
    raise NetcError("jax can't differentiate a compiled net: net.compile_grad() gives gradients")


_call = Primitive("netc_module")
_call.multiple_results = True
_call.def_abstract_eval(_result_types)
_call.def_impl(lambda *arrays, **module: jax.jit(partial(_call.bind, **module))(*arrays))
batching.primitive_batchers[_call] = _mapped
ad.primitive_jvps[_call] = _differentiated
mlir.register_lowering(_call, _inline)
