"""Consts as the world outside sees them: overriding them, and recording their values."""

from collections.abc import Mapping, Sequence
from math import isfinite, isnan
from numbers import Integral, Real
from typing import Protocol, cast, runtime_checkable

from ..graph.errors import NetcError
from . import limits
from . import syntax as s
from .diagnostics import Diagnostic, Mistake, listing, suggest
from .evaluator import Evaluator
from .modules import Definition, Module
from .parser import parse_expression
from .scopes import Scope
from .values import Value, describe, is_data, is_int, is_number, weigh

_SORTS: dict[type, str] = {
    bool: "true or false",
    int: "an int",
    float: "a number",
    str: "a word",
    tuple: "a list",
}


@runtime_checkable
class _Numpy(Protocol):
    """An array or a scalar of numpy's, which the front end doesn't import."""

    def tolist(self) -> object: ...


def parse_const(text: str) -> object:
    """The VALUE of `--set NAME=VALUE`: a number, bool, `none`, word, string, or list of them."""

    def literal(node: s.Syntax) -> object:
        match node:
            case s.Literal():
                return node.value
            case s.Name():
                return float("inf") if node.text == "inf" else node.text
            case s.List():
                return [literal(element) for element in node.elements]
            case s.Operation(operator="-", operands=(s.Literal() | s.Name() as operand,)):
                if type(number := literal(operand)) in (int, float):
                    return -cast(float, number)
            case _:
                pass
        raise Diagnostic("it must be written out, with no arithmetic", node.span)

    try:
        return literal(parse_expression(text, "--set"))
    except Diagnostic as error:
        raise NetcError(
            f"{text[:60]!r} is no value for a const ({error.message}): "
            "write one like 10, 1e-3, true, none, same or [16, 32]"
        ) from None


def overrides(module: Module, given: Mapping[str, object]) -> dict[Definition, Value]:
    """The given values, each checked against its const's declared type or else its default."""
    consts = module.consts()
    for name in given:
        if name not in consts:
            known = suggest(name, consts) or f"it has {listing(consts)}"
            raise NetcError(f"{module.name} has no const `{name}`; {known}")
    try:
        values = {consts[name]: _value(value, name) for name, value in given.items()}
        for name in given:
            const = consts[name]
            values[const] = _checked(name, const, values)
    except Mistake as error:
        raise NetcError(str(error)) from None
    return values


def _checked(name: str, const: Definition, values: Mapping[Definition, Value]) -> Value:
    assert isinstance(const.item, s.Const)
    value, what = values[const], f"the const `{name}`"
    if isinstance(value, tuple):
        weigh(value)
    evaluator = Evaluator({k: v for k, v in values.items() if k is not const})
    if const.item.type:
        matcher = evaluator.matcher(Scope(const.module, None))
        return matcher.check(const.item.type, value, what, const.item.span)
    default = evaluator.definition(const)
    if isinstance(default, float) and is_int(value):
        return float(value)
    if default is not None and type(default) is not type(value):
        if type(default) not in _SORTS:
            raise Mistake(f"{what} is {describe(default)}, which can't be set from outside")
        raise Mistake(f"{what} must be {_SORTS[type(default)]}, not {describe(value)}")
    return value


def _value(data: object, name: str, depth: int = 0) -> Value:
    match data:
        case None | bool() | str():
            return data
        case Integral() if abs(int(data)) <= limits.INTEGER:
            return int(data)
        case Real() if not isinstance(data, Integral) and not isnan(data):
            return float(data)
        case list() | tuple() if depth < limits.NESTING:
            return tuple(_value(x, name, depth + 1) for x in cast(Sequence[object], data))
        case _Numpy() if depth < limits.NESTING:
            return _value(data.tolist(), name, depth + 1)
        case _:
            raise Mistake(
                f"the const `{name}` can't be this {type(data).__name__}: "
                "give a 64-bit number, a bool, a string, None, or a list of them"
            )


def recorded(module: Module, evaluator: Evaluator) -> dict[str, object]:
    """The consts that are plain data, as JSON holds them."""
    consts = module.consts()
    values = evaluator.each(evaluator.definition, consts.values())
    return {
        name: _json(value) for name, value in zip(consts, values, strict=True) if is_data(value)
    }


def _json(value: Value) -> object:
    if isinstance(value, tuple):
        return [_json(element) for element in value]
    return str(value) if is_number(value) and not isfinite(value) else value
