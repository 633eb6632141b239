"""Text to syntax."""

# Lark's interactive parser is untyped.
# pyright: reportUnknownMemberType=false, reportUnknownVariableType=false
# pyright: reportUnknownArgumentType=false

import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from ..graph.origin import Span
from . import limits
from . import syntax as s
from .diagnostics import REPORTED, Diagnostic, quoting, together
from .syntax_errors import BRACKETS, ITEMS, form_under_way, stray, unexpected
from .tree import BUILDER, OtherVersion, current_file, span_of

GRAMMAR = Path(__file__).with_name("grammar.lark")

_ITEM = re.compile(rf"^(?:{'|'.join(ITEMS)})\b", re.MULTILINE)


def clean(text: str) -> str:
    """Without a byte-order mark, and with one kind of line ending."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def parse_file(text: str, file: str) -> tuple[s.Item, ...]:
    """After a mistake it goes on from the next item that starts a line, to report that one's."""
    errors: list[Diagnostic] = []
    rest = text
    while rest and len(errors) < REPORTED:
        try:
            items = _parse(rest, file, "file")
        except Diagnostic as error:
            errors.append(error)
            if isinstance(error, OtherVersion):  # what follows may be right, in that one
                break
            rest = _items_after(text, error.span.line)
        else:
            if not errors:
                return items
            break
    if errors:
        with quoting({file: text}):
            raise together(errors)
    return ()


def parse_expression(text: str, file: str) -> s.Expression:
    return _parse(text, file, "expression")


def parse_tokens(text: str, file: str) -> Tree[Token]:
    """The tree of the grammar's own rules, with every token but the comments."""
    parse_file(text, file)
    return _lark(building=False).parse(text, "file")


def _items_after(text: str, line: int) -> str:
    """The text from the first item below a line, with blank lines in the place of the rest."""
    start = sum(len(above) + 1 for above in text.split("\n", line)[:line])
    item = _ITEM.search(text, start)
    return "\n" * text.count("\n", 0, item.start()) + text[item.start() :] if item else ""


@cache
def _lark(building: bool = True) -> Lark:
    # The tables are kept beside this module's bytecode, so only who can change the code can
    # change them. Lark rebuilds them when they are stale, or when it can't write there.
    tables = GRAMMAR.parent / "__pycache__" / f"grammar.{sys.implementation.cache_tag}.tables"
    with suppress(OSError):
        tables.parent.mkdir(exist_ok=True)
    return Lark(
        GRAMMAR.read_text(encoding="utf-8"),
        parser="lalr",
        lexer="basic",
        start=["file", "expression"],
        keep_all_tokens=True,
        transformer=BUILDER if building else None,
        cache=str(tables),
    )


def _parse(text: str, file: str, start: str) -> Any:
    current_file.set(file)
    parser = _lark().parse_interactive(text, start)
    opened: list[Token] = []
    fed: list[Token] = []
    try:
        for token in parser.lexer_thread.lex(parser.parser_state):
            if len(token) > limits.TOKEN:
                message = f"this is longer than {limits.TOKEN} characters"
                raise Diagnostic(message, span_of(token, token), "shorten it")
            parser.feed_token(token)
            fed.append(token)
            if token in BRACKETS:
                opened.append(token)
                if len(opened) > limits.NESTING:
                    message = f"brackets nest more than {limits.NESTING} deep"
                    raise Diagnostic(message, span_of(token, token), "name a part with `let`")
            elif token in BRACKETS.values():
                opened.pop()
        return parser.feed_eof(fed[-1] if fed else None)
    except UnexpectedCharacters as error:
        span = Span(file, error.line, error.column, error.line, error.column + 1)
        raise stray(error.char, span) from None
    except UnexpectedToken as error:
        texts = {x.name: x.pattern.value for x in _lark().terminals if x.pattern.type == "str"}
        expected = {texts.get(name) or name for name in parser.accepts()}
        mistake = unexpected(error.token, fed[-1] if fed else None, opened, expected)
        mistake.help = mistake.help or form_under_way(fed)
        raise mistake from None
