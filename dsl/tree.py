"""What each rule of grammar.lark builds. The parser calls these as it reduces."""

# Lark hands over a rule's children untyped; the grammar says what they are.
# pyright: reportUnknownLambdaType=false, reportUnknownArgumentType=false

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from math import isfinite
from types import SimpleNamespace
from typing import Any

from lark import Token

from ..graph.origin import Span
from . import limits
from . import syntax as s
from .diagnostics import Diagnostic

VERSION = 1
"""Of the language. It rises only with a change that an older netc would misread."""

current_file: ContextVar[str] = ContextVar("file")


class OtherVersion(Diagnostic):
    """A file in a version of the language that this netc doesn't read."""


def span_of(first: Any, last: Any) -> Span:
    """From the start of one token or node to the end of another."""
    start, end = getattr(first, "span", first), getattr(last, "span", last)
    return Span(current_file.get(), start.line, start.column, end.end_line, end.end_column)


def _number(span: Span, text: Token) -> s.Literal:
    value = float(text)
    whole = text.replace("_", "").isdigit()
    if not isfinite(value) or (whole and int(text) > limits.INTEGER):
        raise Diagnostic("this number is too large", span, "ints and reals have 64 bits")
    return s.Literal(span, int(text) if whole else value)


def _version(span: Span, _: Token, number: Token, *__: Token) -> s.Version:
    if number != str(VERSION):
        message = f"this file is in version {number} of the language, and this netc reads {VERSION}"
        raise OtherVersion(message, span, "install a newer netc")
    return s.Version(span)


def _for(span: Span, *parts: Any) -> s.For:
    *clauses, carry, body = parts
    return s.For(span, tuple(clauses), carry, body)


def _word_type(span: Span, word: str, shape: s.List | None = None) -> s.NamedType:
    return s.NamedType(span, s.Name(span, word), None, shape)


_WORDS = {"true": True, "false": False, "none": None}

# These are given the span and all the children, tokens included.
_WITH_TOKENS: dict[str, Callable[..., object]] = {
    "name": lambda span, text: s.Name(span, str(text)),
    "number": _number,
    "version": _version,
    "string": lambda span, text: s.Literal(span, text[1:-1]),
    "word": lambda span, text: s.Literal(span, _WORDS[text]),
    "unary": lambda span, operator, x: s.Operation(span, str(operator), (x,)),
    "binary": lambda span, a, operator, b: s.Operation(span, str(operator), (a, b)),
}

# These are given the span and the children that aren't tokens, with None for an absent part.
_WITHOUT_TOKENS: dict[str, Callable[..., object]] = {
    "import_": s.Import,
    "const": s.Const,
    "block": s.Block,
    "net": s.Net,
    "loss": lambda span, outputs, targets, body: s.Loss(span, outputs, targets or (), body),
    "group": lambda _, *parts: parts,
    "inner": lambda _, part: part,
    "parameter": s.Parameter,
    "body": lambda span, *parts: s.Body(span, parts[:-1], parts[-1]),
    "let": s.Let,
    "layer": s.Layer,
    "param": lambda span, *parts: s.Weight(span, True, *parts),
    "state": lambda span, *parts: s.Weight(span, False, *parts),
    "next": s.Next,
    "require": s.Require,
    "union": lambda span, *options: s.UnionType(span, options),
    "optional_type": lambda span, inner: s.UnionType(span, (inner, _word_type(span, "none"))),
    "real_type": lambda span, shape: _word_type(span, "real", shape),
    "block_type": lambda span: _word_type(span, "block"),
    "none_type": lambda span: _word_type(span, "none"),
    "named_type": s.NamedType,
    "list_type": s.ListType,
    "tuple_type": lambda span, *fields: s.TupleType(span, fields),
    "field": lambda span, type: s.Field(span, None, type),
    "named_field": s.Field,
    "pipe": lambda span, source, *stages: s.Pipe(span, source, stages),
    "is_": s.Is,
    "labelled": s.Labelled,
    "call": lambda span, callee, *arguments: s.Call(span, callee, arguments),
    "argument": lambda span, value: s.Argument(span, None, value),
    "named_argument": s.Argument,
    "subscript": lambda span, owner, *indices: s.Subscript(span, owner, indices),
    "slice": s.Slice,
    "ellipsis": s.Dots,
    "attribute": s.Attribute,
    "parenthesised": lambda span, inner: replace(inner, span=span),
    "anonymous_block": lambda span, parameters, body: s.Block(span, None, parameters, None, body),
    "list": lambda span, *elements: s.List(span, elements),
    "spread": s.Spread,
    "if_": s.If,
    "for_": _for,
    "clause": s.Clause,
}


def _callback(build: Callable[..., object], tokens: bool) -> Callable[[list[object]], object]:
    def reduce(children: list[object]) -> object:
        placed = [child for child in children if isinstance(child, Token | s.Syntax)]
        parts = children if tokens else [c for c in children if not isinstance(c, Token)]
        return build(span_of(placed[0], placed[-1]), *parts)

    return reduce


BUILDER = SimpleNamespace(
    file=tuple,
    **{rule: _callback(build, tokens=True) for rule, build in _WITH_TOKENS.items()},
    **{rule: _callback(build, tokens=False) for rule, build in _WITHOUT_TOKENS.items()},
)
