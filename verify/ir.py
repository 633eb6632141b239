"""Reading modules through MLIR's bindings, and building new ones out of their ops."""

# The bindings' stubs are incomplete.
# pyright: reportMissingTypeStubs=false, reportUnknownMemberType=false
# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false
# pyright: reportAttributeAccessIssue=false

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func
from jax.interpreters import mlir

from ..runtime.signature import ELEMENTS

Module = Any
Op = Any
"""An `ir.Operation`, or a view of one."""
Name = Any
"""An `ir.Value`: an op's result, or a block's argument."""

PRODUCTS = ("stablehlo.convolution", "stablehlo.dot_general", "stablehlo.dot")
CALLS = {"func.call": "callee", "stablehlo.composite": "decomposition"}
"""The ops that stand for a function, each with the attribute that names it."""


@contextmanager
def context() -> Generator[None]:
    with mlir.make_ir_context(), ir.Location.unknown():
        yield


def parse(text: str) -> Module:
    return ir.Module.parse(text)


def kind(op: Op) -> str:
    return op.operation.name


def is_array(type: Any) -> bool:
    """Whether an engine can take and return a value of this type."""
    fixed = isinstance(type, ir.RankedTensorType) and type.has_static_shape
    return fixed and str(type.element_type) in ELEMENTS


def functions(module: Module) -> dict[str, Op]:
    return {x.sym_name.value: x for x in module.body.operations if kind(x) == "func.func"}


def callee(module: Module, call: Op) -> Op:
    return ir.SymbolTable(module.operation)[call.attributes[CALLS[kind(call)]].value]


def attributes(op: Op) -> dict[str, str]:
    return {name: str(op.attributes[name]) for name in op.attributes}


def within(op: Op) -> Iterator[Op]:
    """The op, and all that its regions hold."""
    yield op
    for region in op.regions:
        for block in region.blocks:
            for inner in block.operations:
                yield from within(inner)


def reads(op: Op) -> list[Name]:
    """The op's operands, and what its regions take from around it."""
    ops = list(within(op))
    own = {x for inner in ops for x in inner.results}
    own.update(x for inner in ops for r in inner.regions for b in r.blocks for x in b.arguments)
    return [x for inner in ops for x in inner.operands if x not in own]


def copy(op: Op, renamed: Mapping[Name, Name]) -> list[Name]:
    """Add the op to the function being built, reading new values for all that it `reads`."""
    clone = op.operation.clone()
    for inner in within(clone):
        for index, x in enumerate(list(inner.operands)):
            if x in renamed:
                inner.operands[index] = renamed[x]
    return list(clone.results)


def assembled(source: Module, types: Sequence[Any], body: Callable[..., Sequence[Name]]) -> str:
    """A module whose `@main` is `body`, with the functions of `source` that this calls."""
    module: Module = ir.Module.create()
    with ir.InsertionPoint(module.body):
        main: Op = func.FuncOp("main", (list(types), []))
        with ir.InsertionPoint(main.add_entry_block()):
            results = list(body(*main.arguments))
            func.ReturnOp(results)
        signature = ir.FunctionType.get(list(types), [x.type for x in results])
        main.attributes["function_type"] = ir.TypeAttr.get(signature)
        copied = [main]
        for function in copied:
            for called in (callee(source, x) for x in within(function) if kind(x) in CALLS):
                if called.sym_name.value not in functions(module):
                    copied.append(called.operation.clone())
    return module.operation.get_asm()
