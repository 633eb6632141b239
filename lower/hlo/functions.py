"""Modules, functions and loops."""

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from ...graph.origin import Origin
from ...graph.types import Shape
from .arrays import compare, elementwise
from .bindings import context, func, ir, stablehlo
from .values import (
    Element,
    Value,
    batch_from,
    fill,
    index,
    tensor,
)


@dataclass(frozen=True)
class Port:
    """An argument or a result of a function."""

    name: str
    shape: Shape
    element: Element


def module(name: str, build: Callable[[], object]) -> str:
    """The text of a module that holds the functions which `build` defines."""
    with context(), ir.Location.unknown():
        built = ir.Module.create()
        built.operation.attributes["sym_name"] = ir.StringAttr.get(name)
        with ir.InsertionPoint(built.body):
            build()
        built.operation.verify()
        text = built.operation.get_asm(
            enable_debug_info=True, use_name_loc_as_prefix=True, assume_verified=True
        )
        return str(text)


def function(
    name: str,
    arguments: Sequence[Port],
    results: Sequence[Port],
    body: Callable[[list[Value]], Sequence[Value]],
) -> Callable[[Sequence[Value]], list[Value]]:
    """Define a function, public only if it is `main`, and return the way to call it."""

    def types(ports: Sequence[Port]) -> list[Any]:
        return [tensor(port.shape, port.element) for port in ports]

    def names(ports: Sequence[Port]) -> Any:
        return ir.ArrayAttr.get(
            [ir.DictAttr.get({"netc.name": ir.StringAttr.get(port.name)}) for port in ports]
        )

    visibility = "public" if name == "main" else "private"
    defined = func.FuncOp(name, (types(arguments), types(results)), visibility=visibility)
    if name == "main":
        defined.arg_attrs, defined.result_attrs = names(arguments), names(results)
    block = defined.add_entry_block([ir.Location.name(port.name) for port in arguments])
    values = list(block.arguments)
    with ir.InsertionPoint(block), batch_from(values):
        func.ReturnOp(list(body(values)))
    return lambda operands: list(func.CallOp(defined, list(operands)).results)


@contextmanager
def located(origin: Origin) -> Generator[None]:
    """Mark the ops built inside with a layer's path and its place in the source."""
    location = ir.Location.unknown()
    if span := origin.span:  # the file's name alone: its folder is nobody else's business
        file = PurePath(span.file).name.encode(errors="replace").decode()
        location = ir.Location.file(file, span.line, span.column)
    if name := ".".join(filter(None, (origin.path, "backward" if origin.backward else ""))):
        location = ir.Location.name(name, location)
    with location:
        yield


def loop(
    start: int,
    stop: int,
    step: int,
    carried: Sequence[Value],
    body: Callable[[Value, list[Value]], Sequence[Value]],
) -> list[Value]:
    """`for i in range(start, stop, step): carried = body(i, carried)`"""
    initial = [index(start), *carried]
    types = [x.type for x in initial]
    op = stablehlo.WhileOp(types, initial)

    def turn(i: Value, *values: Value) -> list[Value]:
        return [elementwise("add", i, index(step)), *body(i, list(values))]

    def unfinished(i: Value, *_: Value) -> list[Value]:
        return [compare("lt", i, index(stop))]

    fill(op.cond, types, unfinished)
    fill(op.body, types, turn)
    return list(op.results)[1:]
