"""Read a StableHLO module, as text or as a portable artifact, into what an engine takes."""

# The bindings' stubs are incomplete.
# pyright: reportMissingTypeStubs=false, reportUnknownMemberType=false
# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false
# pyright: reportAttributeAccessIssue=false

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jax.errors import JaxRuntimeError
from jax.extend import mlir as artifacts
from jax.extend.mlir import ir as mlir
from jax.extend.mlir import passmanager
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters.mlir import module_to_bytecode

from ...graph.errors import NetcError
from ...runtime.signature import ELEMENTS, Slot
from .. import ir
from ..words import plain

ModuleSource = str | bytes | os.PathLike[str]
"""A file's path, or what such a file would hold."""

_BYTECODE = b"ML\xefR"
_NEED_COMPANY = {
    *("all_gather", "all_reduce", "all_to_all", "reduce_scatter", "cross-replica-sum"),
    *("collective_broadcast", "collective_permute", "partition_id", "replica_id"),
    *("send", "recv", "infeed", "outfeed"),
}
_FROM_JAX = "of a JAX export, give `mlir_module()` or `mlir_module_serialized`"
_STANDARD_CALLS = ("mhlo.erf", "mhlo.tan", "mhlo.topk")
"""Ordinary ops that some producers serialise as custom calls."""


@dataclass(frozen=True)
class Foreign:
    """A slot's name is empty where the module gives none."""

    label: str
    sha256: str
    """Of the file as it was given."""
    text: str = field(repr=False)
    """Its one public function is `@main`, and its shapes are fixed."""
    arguments: tuple[Slot, ...]
    results: tuple[Slot, ...]
    dynamic: bool
    """Whether its batch size was left open."""


def read_module(source: ModuleSource, batch: int) -> Foreign:
    """`batch` is for a module that takes any."""
    label, data = _content(source)
    with ir.context():
        try:
            return _read(label, data, batch)
        except (mlir.MLIRError, JaxRuntimeError) as error:
            lines = [plain(line)[:200] for line in str(error).splitlines()[:3]]
            raise NetcError(" ".join([f"{label} is no valid StableHLO module:", *lines])) from None


def _content(source: object) -> tuple[str, bytes]:
    if isinstance(source, bytes):
        return "the module", source
    if isinstance(source, str) and ("func.func" in source or "\n" in source):
        return "the module", source.encode()
    if not isinstance(source, str | os.PathLike):
        kind = type(source).__name__
        raise NetcError(f"a module is text, bytes or a path, not {kind}: {_FROM_JAX}")
    try:
        return plain(Path(source).name), Path(source).read_bytes()
    except OSError as error:
        raise NetcError(f"can't read {source}: {error.strerror}") from error


def _read(label: str, data: bytes, batch: int) -> Foreign:
    text = ""
    if data.startswith(_BYTECODE):
        mlir.Module.parse(data)  # which reports damage, where the next would only log it
        module: ir.Module = artifacts.deserialize_portable_artifact(data, mlir.Context.current)
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            said = f"{label} is neither UTF-8 text nor a portable artifact: {_FROM_JAX}"
            raise NetcError(said) from None
        if "__elided__" in text:
            raise NetcError(f"{label} was printed without its large constants: print it whole")
        module = ir.parse(text)

    entry = _entry(label, module)
    lines = text.encode().split(b"\n")
    names = [
        _given_name(entry, "arg_attrs", number) or _located_name(module, x, lines)
        for number, x in enumerate(entry.arguments)
    ]
    if entry.sym_name.value != "main":
        entry.attributes["sym_name"], text = mlir.StringAttr.get("main"), ""
        module.operation.verify()
    if dynamic := any(str(x).startswith("tensor<?") for x in entry.type.inputs):
        module, text = _specialised(module, entry, batch), ""
        entry = ir.functions(module)["main"]
    _refuse_what_cannot_run(label, module)
    returned = [_given_name(entry, "res_attrs", n) for n in range(len(entry.type.results))]
    return Foreign(
        label,
        hashlib.sha256(data).hexdigest(),
        text or module.operation.get_asm(),
        _slots(f"{label}'s argument", names, entry.type.inputs),
        _slots(f"{label}'s result", returned, entry.type.results),
        dynamic,
    )


def _entry(label: str, module: ir.Module) -> ir.Op:
    public = {
        name: function
        for name, function in ir.functions(module).items()
        if ir.attributes(function).get("sym_visibility", '"public"') == '"public"'
    }
    if "main" in public or len(public) == 1:
        return public.get("main") or next(iter(public.values()))
    if not public:
        raise NetcError(f"{label} has no public function")
    listed = ", ".join(f"@{plain(name)}" for name in public)
    raise NetcError(f"{label} has several public functions, {listed}: call the one to judge @main")


def _given_name(function: ir.Op, key: str, number: int) -> str:
    given: Any = function.attributes[key][number] if key in function.attributes else {}
    names = (given[x] for x in ("netc.name", "jax.arg_info", "jax.result_info") if x in given)
    return next((x.value for x in names if isinstance(x, mlir.StringAttr)), "")


def _located_name(module: ir.Module, argument: ir.Name, lines: Sequence[bytes]) -> str:
    """From the argument's location, from its `%name` in the text, or from the function it's for."""
    if isinstance(argument.location, mlir.NameLoc):
        return argument.location.name_str
    if place := re.fullmatch(r'loc\("-":([1-9]\d*):([1-9]\d*)\)', str(argument.location)):
        line, column = (int(x) - 1 for x in place.groups())
        written = b"".join(lines[line : line + 1])[column:]
        if name := re.match(rb"%(?!(?:arg)?\d+\b)([\w$.-]+)", written):
            return name[1].decode()
    for use in argument.uses:
        inner = ir.callee(module, use.owner) if ir.kind(use.owner) == "func.call" else None
        if inner is not None and not inner.is_external:
            location = inner.arguments[use.operand_number].location
            return location.name_str if isinstance(location, mlir.NameLoc) else ""
    return ""


def _specialised(module: ir.Module, entry: ir.Op, batch: int) -> ir.Module:
    """The module for one batch size, by the passes that XLA's callers run on such a module."""
    types = ",".join(str(x).replace("tensor<?", f"tensor<{batch}") for x in entry.type.inputs)
    stablehlo.register_stablehlo_passes()
    pipeline = f"builtin.module(stablehlo-refine-arguments{{types='{types}'}})"
    passmanager.PassManager.parse(pipeline).run(module.operation)
    refined = artifacts.refine_polymorphic_shapes(
        module_to_bytecode(module), enable_shape_assertions=True, validate_static_shapes=True
    )
    return mlir.Module.parse(refined)


def _refuse_what_cannot_run(label: str, module: ir.Module) -> None:
    refused: dict[str, None] = {}
    for op in ir.within(module.operation):
        name = ir.kind(op).partition(".")[2]
        if name in _NEED_COMPANY:
            refused[ir.kind(op)] = None
        elif name == "custom_call" and op.call_target_name.value not in _STANDARD_CALLS:
            refused[f"the custom call @{plain(op.call_target_name.value)}"] = None
        elif ir.kind(op) in ir.CALLS and (function := ir.callee(module, op)).is_external:
            refused[f"the undefined function @{plain(function.sym_name.value)}"] = None
    if refused:
        raise NetcError(
            f"{label} uses {', '.join(refused)}: netc runs a module alone, on one device, and "
            "with standard ops only"
        )


def _slots(what: str, names: Sequence[str], types: Sequence[Any]) -> tuple[Slot, ...]:
    slots: list[Slot] = []
    for number, (name, tensor) in enumerate(zip(names, types, strict=True)):
        if not ir.is_array(tensor):
            raise NetcError(
                f"{what} {number} is {tensor}: netc takes tensors of reals, integers or bools, "
                "in which only the first axis may be left open"
            )
        slots.append(Slot(plain(name), tuple(tensor.shape), ELEMENTS[str(tensor.element_type)]))
    return tuple(slots)
