"""The abstract syntax of .net files. Every node knows the span of text that it was read from."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias, TypeVar, cast, dataclass_transform

from ..graph.origin import Span

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True, eq_default=False)
def _syntax(cls: _Class) -> _Class:
    """A frozen dataclass compared by identity: two equal texts are still two places."""
    dataclass(frozen=True, eq=False, repr=False)(cls)
    return cls


@_syntax
class Syntax:
    span: Span

    def children(self) -> Iterator[Syntax]:
        for part in vars(self).values():
            for child in cast(tuple[object, ...], part) if isinstance(part, tuple) else (part,):
                if isinstance(child, Syntax):
                    yield child

    def __repr__(self) -> str:
        parts = (repr(part) for name, part in vars(self).items() if name != "span")
        return f"{type(self).__name__}({', '.join(parts)})"


# Expressions


@_syntax
class Literal(Syntax):
    value: bool | int | float | str | None


@_syntax
class Name(Syntax):
    text: str


@_syntax
class Spread(Syntax):
    """`..items`, in a list, a shape or a pattern."""

    items: Expression


@_syntax
class List(Syntax):
    """`[a, b]` or `(a, b)`, which mean the same."""

    elements: tuple[Expression | Spread, ...]


@_syntax
class Operation(Syntax):
    """An operator with its one or two operands."""

    operator: str
    operands: tuple[Expression, ...]


@_syntax
class Is(Syntax):
    value: Expression
    type: Type


@_syntax
class Argument(Syntax):
    name: Name | None
    value: Expression


@_syntax
class Call(Syntax):
    callee: Expression
    arguments: tuple[Argument, ...]


@_syntax
class Attribute(Syntax):
    owner: Expression
    name: Name


@_syntax
class Slice(Syntax):
    start: Expression | None
    stop: Expression | None
    step: Expression | None


@_syntax
class Dots(Syntax):
    """`...` in a subscript: all the axes that are not mentioned."""


@_syntax
class Subscript(Syntax):
    owner: Expression
    indices: tuple[Expression | Slice | Dots, ...]


@_syntax
class Labelled(Syntax):
    value: Expression
    label: Name


@_syntax
class Pipe(Syntax):
    source: Expression
    stages: tuple[Expression, ...]


@_syntax
class Body(Syntax):
    statements: tuple[Statement, ...]
    result: Expression


@_syntax
class If(Syntax):
    condition: Expression
    then: Body
    otherwise: Body | If


@_syntax
class Clause(Syntax):
    """`pattern in value` in a loop's head, or `with pattern = value`."""

    pattern: Pattern
    value: Expression


@_syntax
class For(Syntax):
    clauses: tuple[Clause, ...]
    carry: Clause | None
    body: Body


@_syntax
class Parameter(Syntax):
    name: Name
    type: Type | None
    default: Expression | None


@_syntax
class Block(Syntax):
    """A block: an item if it has a name, and otherwise an expression."""

    name: Name | None
    parameters: tuple[Parameter, ...]
    result: Type | None
    body: Body


Expression: TypeAlias = (
    Literal
    | Name
    | List
    | Operation
    | Is
    | Call
    | Attribute
    | Subscript
    | Labelled
    | Pipe
    | Body
    | If
    | For
    | Block
)

# A pattern has the form of the expression that would build its value: a name, or a list of patterns
# in which one may be a spread name.
Pattern: TypeAlias = Name | List


# Types


@_syntax
class NamedType(Syntax):
    """`int`, `[c, h, w]`, `bool[t, t]`, `index<n>[t]`. A bare shape has the name `real`."""

    name: Name
    bound: Expression | None
    shape: List | None

    def sizes(self) -> list[Expression]:
        sizes = [*(self.shape.elements if self.shape else ()), self.bound]
        return [unspread(size) for size in sizes if size]


@_syntax
class ListType(Syntax):
    element: Type


@_syntax
class Field(Syntax):
    name: Name | None
    type: Type


@_syntax
class TupleType(Syntax):
    fields: tuple[Field, ...]


@_syntax
class UnionType(Syntax):
    """`a | b`. The optional `a?` is `a | none`."""

    options: tuple[Type, ...]


Type: TypeAlias = NamedType | ListType | TupleType | UnionType


# Statements


@_syntax
class Let(Syntax):
    pattern: Pattern
    type: Type | None
    value: Expression


@_syntax
class Layer(Syntax):
    name: Name
    call: Expression


@_syntax
class Weight(Syntax):
    """A `param`, or a `state` if it isn't trainable."""

    trainable: bool
    name: Name
    shape: List
    initialiser: Expression
    within: Expression | None


@_syntax
class Next(Syntax):
    name: Name
    value: Expression


@_syntax
class Require(Syntax):
    condition: Expression
    message: Literal | None

    def shown(self) -> list[Name]:
        """The names whose values the message shows, each written `{name}`."""
        found = re.findall(r"\{([A-Za-z_]\w*)\}", str(self.message.value)) if self.message else []
        return [Name((self.message or self).span, text) for text in found]


Statement: TypeAlias = Let | Layer | Weight | Next | Require


# Items


@_syntax
class Version(Syntax):
    """`netc 1;`, which says what a file without it means too."""


@_syntax
class Import(Syntax):
    path: Literal
    alias: Name | None


@_syntax
class Const(Syntax):
    name: Name
    type: Type | None
    value: Expression


@_syntax
class Net(Block):
    """The block that a file is compiled for. Its parameters are the inputs."""


@_syntax
class Loss(Syntax):
    outputs: tuple[Parameter, ...]
    targets: tuple[Parameter, ...]
    body: Body


Item: TypeAlias = Version | Import | Const | Block | Net | Loss


def names_in(syntax: Syntax) -> Iterator[Name]:
    """Every name that occurs anywhere inside, whatever part it plays, in the order of the text."""
    pending = [syntax]
    while pending:
        node = pending.pop()
        if isinstance(node, Name):
            yield node
        pending.extend(reversed(list(node.children())))


def is_call(stage: Expression) -> bool:
    """Whether a pipe passes its value to this stage as the first argument, rather than as `it`."""
    if isinstance(stage, Name):
        return stage.text != "it"
    return isinstance(stage, Call | Attribute | Block)


def application(call: Expression) -> tuple[Expression, tuple[Argument, ...]]:
    """The callee and the arguments of `f(a, b)`, or of a bare `f`."""
    return (call.callee, call.arguments) if isinstance(call, Call) else (call, ())


def unlabelled(expression: Expression) -> Expression:
    return unlabelled(expression.value) if isinstance(expression, Labelled) else expression


def unspread(element: Expression | Spread) -> Expression:
    return element.items if isinstance(element, Spread) else element


def last(expression: Expression) -> Expression:
    """The narrowest part that gives an expression its value."""
    match expression:
        case Body():
            return last(expression.result)
        case Pipe():
            return expression.stages[-1]
        case _:
            return expression
