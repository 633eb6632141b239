"""The language's words: literals, types, calls, and operators with the brackets that they need."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from ...dsl import syntax as s
from ...dsl.builtins import BUILTINS, CONSTANTS
from ...dsl.modules import PRELUDE_MODULE, Definition, prelude_sources
from ...dsl.names import TYPE_NAMES
from ...dsl.parser import GRAMMAR
from .terms import RELATIONS, WHOLE, Setting, Term

KEYWORDS = frozenset(re.findall(r'"([a-z]+)"', GRAMMAR.read_text("utf-8")))
RESERVED = KEYWORDS | {*BUILTINS, *CONSTANTS, *TYPE_NAMES, *prelude_sources(), "it"}

# How tightly each form binds
PIPE, _OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGNED, _POWER, ATOM = range(10)
_BINARY = {
    "or": _OR, "and": _AND, **dict.fromkeys(RELATIONS, _COMPARISON), "+": _SUM, "-": _SUM,
    "*": _PRODUCT, "/": _PRODUCT, "@": _PRODUCT, "**": _POWER,
}  # fmt: skip
OPERATORS = frozenset({*_BINARY, "negate", "not"})


@dataclass(frozen=True)
class Expression:
    text: str
    level: int = ATOM
    call: str = ""
    """The same as f(x), for a pipe of one stage."""

    def at(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"


def literal(value: Setting) -> str:
    match value:
        case bool():
            return str(value).lower()
        case float() if not (value.is_integer() and abs(value) <= WHOLE) or str(value) == "-0.0":
            return re.sub(r"e\+?(-?)0*", r"e\1", repr(value))
        case float() | int():
            return str(int(value))
        case str():
            return value
        case _:
            return f"[{', '.join(map(literal, value))}]"


def number(value: float) -> Expression:
    text = literal(value)
    return Expression(text, _SIGNED if text.startswith("-") else ATOM)


def type_of(terms: Sequence[Term]) -> str:
    """One that all of these fit. They have one kind and one rank."""
    sizes = zip(*(x.shape for x in terms), strict=True)
    shape = literal(tuple(n[0] if len(set(n)) == 1 else "_" for n in sizes))
    if terms[0].kind != "index":
        return "bool" * (terms[0].kind == "bool") + shape
    first, *others = {x.bounds[1] + 1 for x in terms if x.bounds}
    return f"index<{'_' if others else first}>{shape}"


def operation(op: str, operands: Sequence[Expression]) -> Expression:
    if op == "negate":
        return Expression(f"-{operands[0].at(_POWER)}", _SIGNED)
    if op == "not":
        return Expression(f"not {operands[0].at(_SUM)}", _NOT)
    (left, right), level = operands, _BINARY[op]
    chains = level not in (_COMPARISON, _POWER) and op != "@"
    return Expression(f"{left.at(level + (not chains))} {op} {right.at(level + 1)}", level)


def arguments(op: str, settings: Mapping[str, str]) -> list[str]:
    """Axes and all that is required by position; the rest by name, unless it is the default."""
    written: list[str] = []
    for name, default in _defaults(op).items():
        if name in settings and (default is None or name == "axes"):
            written.append(settings[name])
        elif name in settings and settings[name] != settings.get(default or "", default):
            written.append(f"{name} = {settings[name]}")
    return written


@cache
def _defaults(op: str) -> dict[str, str | None]:
    if op in BUILTINS:
        found = inspect.signature(BUILTINS[op].function).parameters.values()
        return {x.name: None if x.default is x.empty else _default(x.default) for x in found}
    definition = PRELUDE_MODULE.find(op)
    assert isinstance(definition, Definition) and isinstance(definition.item, s.Block)
    return {x.name.text: x.default and _default(x.default) for x in definition.item.parameters}


def _default(value: object) -> str:
    match value:
        case s.Name():
            return value.text
        case s.Literal():
            return _default(value.value)
        case s.Operation(operator="-", operands=(operand,)):
            return f"-{_default(operand)}"
        case int() | float():
            return literal(value)
        case _:
            return "none"
