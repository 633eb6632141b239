"""Text to syntax, and the words for what the grammar refuses."""

# Lark's interactive parser is untyped.
# pyright: reportUnknownMemberType=false, reportUnknownVariableType=false
# pyright: reportUnknownArgumentType=false

import sys
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken

from ..graph.origin import Span
from . import limits
from . import syntax as s
from .diagnostics import Diagnostic, listing, quoting, suggest
from .tree import BUILDER, current_file, span_of

GRAMMAR = Path(__file__).with_name("grammar.lark")

_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_PUNCTUATION = (",", ";", ":", "=", "in", ")", "]", "}", "(", "{")
_ITEMS = ("import", "const", "block", "net", "loss")
_LOOKALIKES = {
    **dict.fromkeys("“”„‟″‘’'", 'write a plain `"`'),
    **dict.fromkeys("−–—‐‑", "write a plain `-`"),
    **dict.fromkeys("×·", "write `*`"),
    **dict.fromkeys("\u00a0\u2009\u202f\u3000", "write a plain space"),
    "…": "write `...`",
    "→": "write `->`",
    "^": "a power is written `**`",
    "&": "write `and`",
    "!": "write `not`",
}


def clean(text: str) -> str:
    """Without a byte-order mark, and with one kind of line ending."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def parse_file(text: str, file: str) -> tuple[s.Item, ...]:
    return _parse(text, file, "file")


def parse_expression(text: str, file: str) -> s.Expression:
    return _parse(text, file, "expression")


def comments(text: str, file: str) -> list[tuple[Span, str]]:
    """The comments, which the syntax leaves out, each with its place."""
    current_file.set(file)
    tokens = _lark().lex(text, dont_ignore=True)
    return [(span_of(token, token), str(token)) for token in tokens if token.type == "COMMENT"]


@cache
def _lark() -> Lark:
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
        transformer=BUILDER,
        cache=str(tables),
    )


def _parse(text: str, file: str, start: str) -> Any:
    current_file.set(file)
    parser = _lark().parse_interactive(text, start)
    opened: list[Token] = []
    previous: Token | None = None
    with quoting({file: text}):
        try:
            for token in parser.lexer_thread.lex(parser.parser_state):
                if len(token) > limits.TOKEN:
                    message = f"this is longer than {limits.TOKEN} characters"
                    raise Diagnostic(message, span_of(token, token))
                parser.feed_token(token)
                previous = token
                if token in _BRACKETS:
                    opened.append(token)
                    if len(opened) > limits.NESTING:
                        message = f"brackets nest more than {limits.NESTING} deep"
                        raise Diagnostic(message, span_of(token, token), "name a part with `let`")
                elif token in _BRACKETS.values():
                    opened.pop()
            return parser.feed_eof(previous)
        except UnexpectedCharacters as error:
            span = Span(file, error.line, error.column, error.line, error.column + 1)
            raise _stray(error.char, span) from None
        except UnexpectedToken as error:
            raise _unexpected(error.token, previous, opened, parser.accepts()) from None


def _stray(character: str, span: Span) -> Diagnostic:
    if character == '"':
        return Diagnostic("this string never ends", span, 'close it with `"` on the same line')
    name = unicodedata.name(character, "a control character").lower()
    return Diagnostic(
        f"unexpected character U+{ord(character):04X} ({name})",
        span,
        _LOOKALIKES.get(character, "names are made of ASCII letters, digits and `_`"),
    )


def _unexpected(
    token: Token, previous: Token | None, opened: list[Token], expected: Collection[str]
) -> Diagnostic:
    ended = token.type == "$END"
    if ended and opened:
        bracket = opened[-1]
        help = f"add the matching `{_BRACKETS[bracket]}`"
        return Diagnostic(f"this `{bracket}` is never closed", span_of(bracket, bracket), help)
    if ended and previous is None:
        return Diagnostic("expected a value", Span(current_file.get(), 1, 1, 1, 1))

    span, found = span_of(token, token), "the end" if ended else f"`{token[:40]}`"
    if token in ("/", "//") and ("NUMBER" in expected or "CONST" in expected):
        return Diagnostic(f"unexpected {found}", span, "a comment starts with `#`")
    if "CONST" in expected:
        items = listing((f"`{item}`" for item in _ITEMS), "or")
        return Diagnostic(f"expected {items}, not {found}", span, suggest(token, _ITEMS))
    if token == "}" and "LET" in expected:
        help = "a body's value is its last expression, which has no `;` after it"
        return Diagnostic("this body ends without a value", span, help)
    if "NAME" in expected:
        wanted = "a value" if "NUMBER" in expected else "a type" if "NONE" in expected else "a name"
        help = f"{found} is a keyword, so it can't be a name" if token.isidentifier() else ""
        return Diagnostic(f"expected {wanted}, not {found}", span, help)
    if "ELSE" in expected:
        help = "an `if` gives a value, so it needs both branches"
        return Diagnostic(f"expected `else`, not {found}", span, help)
    return _missing_punctuation(token, previous or token, found, expected)


def _missing_punctuation(
    token: Token, previous: Token, found: str, expected: Collection[str]
) -> Diagnostic:
    """What may follow a whole expression or name, leaving out the operators that always may."""
    texts = {_lark().get_terminal(name).pattern.value for name in expected if name != "$END"}
    marks = [mark for mark in _PUNCTUATION if mark in texts - ({"("} if "+" in texts else set())]
    span, help = span_of(token, token), ""
    if ";" in marks and (token.line != previous.line or token.type == "$END" or token == "}"):
        end = span_of(previous, previous)
        after = Span(end.file, end.end_line, end.end_column, end.end_line, end.end_column + 1)
        return Diagnostic(f"expected `;` after `{previous[:40]}`", after, "a statement ends in `;`")
    if token == ";" and "}" in marks:
        help = "a body's value is its last expression, which has no `;`; name others with `let`"
    elif token == "=":
        help = "bind a name with `let name = ...;`, and compare with `==`"
    elif token in ("<", "<=", ">", ">=", "==", "!=") and "and" in texts:
        help = "comparisons don't chain: join them with `and`"
    wanted = listing((f"`{mark}`" for mark in marks), "or")
    message = f"expected {wanted}, not {found}" if marks else f"unexpected {found}"
    return Diagnostic(message, span, help)
