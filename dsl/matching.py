"""Matching values to patterns and to types, which binds names and sizes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from ..graph.node import Node
from ..graph.origin import Span
from ..graph.types import BOOL, REAL, Index
from ..graph.weights import Normal, Uniform
from . import syntax as s
from .diagnostics import Diagnostic, Mistake, counted, listing
from .scopes import Scope
from .signatures import Builtin
from .values import (
    Closure,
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
        unpack(s.unspread(part), element, scope)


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


_LISTS = "`concat` and `stack` join a list; a loop gives one unless it is piped into, or has `with`"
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
    spend: Callable[[int], None]

    def check(self, type: s.Type | None, value: Value, what: str, span: Span) -> Value:
        """The value, as a real if it is an int that stands for one."""
        if type is None:
            return value
        if not self.matches(type, value):
            raise self._mismatch(type, value, what, span)
        plain_real = isinstance(type, s.NamedType) and type.name.text == "real"
        return float(value) if plain_real and is_int(value) else value

    def _mismatch(self, type: s.Type, value: Value, what: str, span: Span) -> Mistake:
        """Of a list with fixed parts, it speaks of the first part that is wrong."""
        fields = type.fields if isinstance(type, s.TupleType) else ()
        if isinstance(value, tuple) and len(value) == len(fields) > 1:
            for i, (field, part) in enumerate(zip(fields, value, strict=True)):
                if not self.matches(field.type, part):
                    name = f"`{field.name.text}`" if field.name else f"part {i}"
                    return self._mismatch(field.type, part, f"{name} of {what}", span)
        message = f"{what} must be {self.spell(type)}, not {describe(value)}"
        return Mistake(message, self._advice(type, value), span)

    def _advice(self, type: s.Type, value: Value) -> str:
        shape = type.shape if isinstance(type, s.NamedType) else None
        if not isinstance(value, Node):
            if shape and isinstance(value, tuple):
                return _LISTS
            return rounding_help(value) if self.spell(type) == "int" else ""
        if isinstance(type, s.NamedType) and type.bound and value.type.kind == REAL:
            return "indices come from `argmax`, or from an input or a target of type `index<n>`"
        if shape and _paired(shape, value.shape) is None:
            if _paired(shape, value.shape[1:]):
                return "shapes are one example's: the batch is not one of their axes"
            axes = counted(value.rank, "axis", "axes")
            return f"it has {axes}: `flatten`, `reshape`, `mean` and `x[none]` change their number"
        return self.here(type)

    def matches(self, type: s.Type, value: Value) -> bool:
        """A match that fails binds nothing."""
        if isinstance(type, s.NamedType) and not type.shape and not type.bound:
            return _PLAIN[type.name.text](value)
        if isinstance(type, s.UnionType):
            self.spend(len(type.options))
            return any(self.matches(option, value) for option in type.options)
        trial = Matcher(self.scope.inner(), self.evaluate, self.spend)
        if matched := trial._matches(type, value):
            self.scope.values.update(trial.scope.values)
        return matched

    def _matches(self, type: s.Type, value: Value) -> bool:
        self.spend(1)
        match type:
            case s.UnionType():
                return self.matches(type, value)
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
        sizes = [(s.unspread(part), n) for part, n in pairs]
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
        return not self.scope.holder(name.text) and not self.scope.module.has_const(name.text)

    def here(self, syntax: s.Syntax) -> str:
        """A line of help with the values of the local names and consts that occur in it."""
        names = {x.text: x for x in s.names_in(syntax) if x.text != "_" and not self.is_free(x)}
        known: list[str] = []
        for text, name in list(names.items())[:6]:
            with suppress(Diagnostic):  # its own definition has a mistake
                known.append(f"{text} = {show(self.evaluate(name, self.scope))}")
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
        inner = s.unspread(size)
        if isinstance(inner, s.Name) and (inner.text == "_" or self.is_free(inner)):
            return inner.text if size is inner else f"..{inner.text}"
        try:
            return show(self.evaluate(inner, self.scope)).strip("[]")
        except Diagnostic:  # it depends on a size that the failed match would have bound
            return "_"
