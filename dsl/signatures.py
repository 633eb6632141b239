"""Matching: arguments to parameters, values to types, and values to patterns."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from ..graph.node import Node
from ..graph.origin import Span
from ..graph.types import BOOL, REAL, Index
from ..graph.weights import Normal, Uniform
from . import syntax as s
from .builtins import Builtin
from .diagnostics import Diagnostic, Mistake, counted, listing, suggest
from .names import is_const
from .scopes import Scope
from .values import (
    Closure,
    Given,
    Instance,
    Value,
    as_int,
    as_ints,
    describe,
    is_int,
    is_number,
    rounding_help,
    show,
)


def assign(
    callee: str, names: Sequence[str], required: Collection[str], arguments: Sequence[Given]
) -> dict[str, Given]:
    """Each argument under its parameter's name."""

    def usage() -> str:
        return f"`{callee}` takes {listing(f'`{name}`' for name in names)}"

    assigned: dict[str, Given] = {}
    by_name = False
    for position, argument in enumerate(arguments):
        if argument.name:
            name, by_name = argument.name.text, True
            if name not in names:
                message = f"`{callee}` has no parameter `{name}`"
                raise Mistake(message, suggest(name, names) or usage(), argument.name.span)
            if name in assigned:
                raise Mistake(f"`{name}` is given twice", usage(), argument.name.span)
        elif by_name:
            raise Mistake("this argument needs a name, as it follows one", usage(), argument.span)
        elif position >= len(names):
            message = f"`{callee}` takes {counted(len(names), 'argument')}, not {len(arguments)}"
            raise Mistake(message, f"{usage()}; a piped value counts as the first", argument.span)
        else:
            name = names[position]
        assigned[name] = argument
    if missing := [f"`{name}`" for name in required if name not in assigned]:
        raise Mistake(f"`{callee}` needs {listing(missing)}", usage())
    return assigned


def call_builtin(builtin: Builtin, arguments: Sequence[Given]) -> Value:
    parameters = list(builtin.parameters)
    rest: Sequence[Given] = ()
    last = parameters[-1]
    if last.kind is last.VAR_POSITIONAL:
        parameters.pop()
        rest = [x for x in arguments[len(parameters) :] if x.name is None]
        arguments = [
            *arguments[: len(parameters)],
            *(x for x in arguments[len(parameters) :] if x.name),
        ]
    names = [parameter.name for parameter in parameters]
    required = [parameter.name for parameter in parameters if parameter.default is last.empty]
    assigned = assign(builtin.name, names, required, arguments)

    values: list[object] = []
    for parameter, given in [
        *((x, assigned.get(x.name)) for x in parameters),
        *((last, x) for x in rest),
    ]:
        try:
            values.append(builtin.convert(parameter, given.value) if given else parameter.default)
        except Mistake as error:
            error.span = given and given.span
            error.help = error.help or builtin.help
            raise
    try:
        return builtin.function(*values)
    except Mistake as error:
        error.help = error.help or builtin.help
        raise


def unpack(pattern: s.Expression, value: Value, scope: Scope) -> None:
    """Bind the names of a `let` or a loop's pattern."""
    if isinstance(pattern, s.Name):
        scope.values[pattern.text] = value
        return
    assert isinstance(pattern, s.List)
    pairs = _paired(pattern, value) if isinstance(value, tuple) else None
    if pairs is None:
        parts = counted(len(pattern.elements), "part")
        help = "a pattern has one name for each element, or a `..rest` for several"
        raise Mistake(f"can't split {describe(value)} into {parts}", help, pattern.span)
    for part, element in pairs:
        unpack(part.items if isinstance(part, s.Spread) else part, element, scope)


def _paired(
    pattern: s.List, items: tuple[Value, ...]
) -> list[tuple[s.Expression | s.Spread, Value]] | None:
    """Each part with its element, and a spread with all that the others leave."""
    parts = pattern.elements
    spreads = [i for i, part in enumerate(parts) if isinstance(part, s.Spread)]
    if len(spreads) > 1:
        help = "with two, it is unclear where the first ends"
        raise Mistake("a pattern can have one `..`", help, parts[spreads[1]].span)
    if spreads and len(items) >= len(parts) - 1:
        start, stop = spreads[0], len(items) - len(parts) + spreads[0] + 1
        items = (*items[:start], items[start:stop], *items[stop:])
    return list(zip(parts, items, strict=True)) if len(parts) == len(items) else None


_PLAIN: dict[str, Callable[[Value], bool]] = {
    "int": is_int,
    "real": is_number,
    "bool": lambda x: isinstance(x, bool),
    "string": lambda x: isinstance(x, str),
    "none": lambda x: x is None,
    "list": lambda x: isinstance(x, tuple),
    "tensor": lambda x: isinstance(x, Node),
    "block": lambda x: isinstance(x, Closure | Builtin | Instance),
    "initialiser": lambda x: is_number(x) or isinstance(x, Normal | Uniform | Closure),
}


@dataclass(frozen=True)
class Matcher:
    """Matches values to types in a scope, where it binds the sizes that a type names."""

    scope: Scope
    evaluate: Callable[[s.Expression, Scope], Value]

    def check(self, type: s.Type | None, value: Value, what: str, span: Span) -> Value:
        """The value, as a real if it is an int that stands for one."""
        if type is None:
            return value
        if not self.matches(type, value):
            help = rounding_help(value) if self.spell(type) == "int" else ""
            if isinstance(value, Node) and isinstance(type, s.NamedType) and type.shape:
                help = "shapes are one example's: the batch is not one of their axes"
                if _paired(type.shape, value.shape) is not None:
                    help = self._origins(type)
            message = f"{what} must be {self.spell(type)}, not {describe(value)}"
            raise Mistake(message, help, span)
        plain_real = isinstance(type, s.NamedType) and type.name.text == "real"
        return float(value) if plain_real and is_int(value) else value

    def matches(self, type: s.Type, value: Value) -> bool:
        """A match that fails binds nothing."""
        if isinstance(type, s.NamedType) and not type.shape and not type.bound:
            return _PLAIN[type.name.text](value)
        trial = Matcher(self.scope.inner(), self.evaluate)
        if matched := trial._matches(type, value):
            self.scope.values.update(trial.scope.values)
        return matched

    def _matches(self, type: s.Type, value: Value) -> bool:
        match type:
            case s.UnionType():
                return any(self.matches(option, value) for option in type.options)
            case s.ListType():
                return isinstance(value, tuple) and all(
                    self._matches(type.element, x) for x in value
                )
            case s.TupleType(fields=(only,)):
                return self._matches(only.type, value)
            case s.TupleType(fields=fields):
                if not isinstance(value, tuple) or len(value) != len(fields):
                    return False
                return all(self._matches(f.type, x) for f, x in zip(fields, value, strict=True))
            case s.NamedType(bound=None, shape=None):
                return _PLAIN[type.name.text](value)
            case s.NamedType():
                return isinstance(value, Node) and self._matches_tensor(type, value)

    def _matches_tensor(self, type: s.NamedType, x: Node) -> bool:
        pairs = _paired(type.shape or s.List(type.span, ()), x.shape)
        kind = x.type.kind
        if pairs is None:
            return False
        if type.bound and isinstance(kind, Index):
            pairs.append((type.bound, kind.size))
        elif kind != {"real": REAL, "bool": BOOL}.get(type.name.text):
            return False
        sizes = [(part.items if isinstance(part, s.Spread) else part, n) for part, n in pairs]
        for size, actual in sizes:
            if isinstance(size, s.Name) and self.is_free(size):
                self.scope.values[size.text] = actual
        return all(
            (isinstance(size, s.Name) and size.text == "_") or self._size(size, actual) == actual
            for size, actual in sizes
        )

    def _size(self, size: s.Expression, like: Value) -> Value:
        value = self.evaluate(size, self.scope)
        try:
            return (as_ints if isinstance(like, tuple) else as_int)(value, "a size")
        except Mistake as error:
            error.span = size.span
            raise

    def is_free(self, name: s.Name) -> bool:
        return not self.scope.holder(name.text) and not is_const(self.scope.module, name.text)

    def _origins(self, type: s.NamedType) -> str:
        bound = {name.text: name for name in s.names_in(type) if name is not type.name}
        known = [
            f"{text} = {show(self.evaluate(name, self.scope))}"
            for text, name in bound.items()
            if text != "_" and not self.is_free(name)
        ]
        return f"here {listing(known)}" if known else ""

    def spell(self, type: s.Type) -> str:
        """A type with the sizes that are known filled in."""
        match type:
            case s.UnionType():
                return listing(map(self.spell, type.options), "or")
            case s.ListType():
                return f"list<{self.spell(type.element)}>"
            case s.TupleType():
                return f"({', '.join(self.spell(field.type) for field in type.fields)})"
            case s.NamedType(shape=None, bound=None):
                return type.name.text
            case s.NamedType():
                kind = type.name.text.removeprefix("real")
                bound = f"<{self._spell_size(type.bound)}>" if type.bound else ""
                sizes = map(self._spell_size, type.shape.elements if type.shape else ())
                return f"{kind}{bound}[{', '.join(filter(None, sizes))}]"

    def _spell_size(self, size: s.Expression | s.Spread) -> str:
        inner = size.items if isinstance(size, s.Spread) else size
        if isinstance(inner, s.Name) and (inner.text == "_" or self.is_free(inner)):
            return inner.text if size is inner else f"..{inner.text}"
        try:
            return show(self.evaluate(inner, self.scope)).strip("[]")
        except Diagnostic:  # it depends on a size that the failed match would have bound
            return "_"
