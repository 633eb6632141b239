"""The words for what the grammar refuses."""

# Lark's tokens are untyped.
# pyright: reportUnknownMemberType=false, reportUnknownArgumentType=false

import unicodedata
from collections.abc import Collection, Sequence

from lark import Token

from ..graph.origin import Span
from .diagnostics import Diagnostic, listing, suggest
from .tree import current_file, span_of

BRACKETS = {"(": ")", "[": "]", "{": "}"}
_PUNCTUATION = (",", ";", ":", "=", "in", ")", "]", "}", "(", "{")
ITEMS = ("import", "const", "block", "net", "loss")
_BODY = "a body's value is its last expression, which has no `;` after it"
_FORMS = {
    "import": 'import "file.net" as name;',
    "const": "const name = value;",
    "block": "block name(x: [c, h, w], out: int = 8) { value }",
    "net": "net name(x: [784]) -> [10] { value }",
    "loss": "loss(output) against (target: [10]) { value }",
    "let": "let name = value;",
    "layer": "layer name = dense(8);",
    "param": "param name: [d, out] = he;",
    "state": "state name: [d] = 0;",
    "next": "next name = value;",
    "require": 'require condition, "message";',
    "if": "if condition { value } else { value }",
    "for": "for name in items { value }",
}
_LOOKALIKES = {
    **dict.fromkeys("“”„‟″‘’'", 'write a plain `"`'),
    **dict.fromkeys("−–—‐‑", "write a plain `-`"),
    **dict.fromkeys("×·", "write `*`"),
    **{chr(ord(c) + 0xFEE0): f"write a plain `{c}`" for c in "(),:;=[]{}"},  # full-width forms
    "…": "write `...`",
    "→": "write `->`",
    "≤": "write `<=`",
    "≥": "write `>=`",
    "≠": "write `!=`",
    "^": "a power is written `**`",
    "&": "write `and`",
    "!": "write `not`",
}


def stray(character: str, span: Span) -> Diagnostic:
    """A character that starts no token."""
    if character == '"':
        return Diagnostic("this string never ends", span, 'close it with `"` on the same line')
    name = unicodedata.name(character, "a control character").lower()
    help = "names are made of ASCII letters, digits and `_`"
    if unicodedata.category(character) in ("Zs", "Cc", "Cf"):
        help = "it may be invisible: delete it, or write a plain space"
    message = f"unexpected character U+{ord(character):04X} ({name})"
    return Diagnostic(message, span, _LOOKALIKES.get(character, help))


def unexpected(
    token: Token, previous: Token | None, opened: Sequence[Token], expected: Collection[str]
) -> Diagnostic:
    """`expected` has the text of each token that could come here, or else its sort: `NAME`."""
    ended = token.type == "$END"
    if opened and (ended or _starts_item(token) or (previous and _starts_item(previous))):
        bracket = opened[-1]
        help = f"add the matching `{BRACKETS[bracket]}`"
        return Diagnostic(f"this `{bracket}` is never closed", span_of(bracket, bracket), help)
    if ended and previous is None:
        return Diagnostic("expected a value", Span(current_file.get(), 1, 1, 1, 1))

    span, found = span_of(token, token), "the end" if ended else f"`{token[:40]}`"
    if token in ("/", "//") and ("NUMBER" in expected or "const" in expected):
        return Diagnostic(f"unexpected {found}", span, "a comment starts with `#`")
    if "const" in expected:
        items = listing((f"`{item}`" for item in ITEMS), "or")
        help = "a name outside any block is a `const`" if token.type in ("LET", "NAME") else ""
        return Diagnostic(f"expected {items}, not {found}", span, suggest(token, ITEMS) or help)
    if token == "}" and "let" in expected:
        return Diagnostic("this body ends without a value", span, _BODY)
    if "NAME" in expected:
        wanted = "a value" if "NUMBER" in expected else "a type" if "none" in expected else "a name"
        help = f"{found} is a keyword, so it can't be a name" if token.isidentifier() else ""
        if token == "." and wanted == "a value":
            help = "a number starts with a digit: `0.5`"
        elif token == "=" and previous in ("+", "-", "*", "/"):
            help = "a value never changes: name the new one, as in `let y = y + 1;`"
        return Diagnostic(f"expected {wanted}, not {found}", span, help)
    if "else" in expected:
        help = "an `if` gives a value, so it needs both branches"
        return Diagnostic(f"expected `else`, not {found}", span, help)
    return _missing_punctuation(token, previous or token, opened, found, expected)


def form_under_way(fed: Sequence[Token]) -> str:
    """A line of help that shows the innermost construct that these tokens leave unfinished."""
    closed, ended = 0, False  # brackets that are whole; whether a statement here is
    for token in reversed(fed):
        if token in BRACKETS.values():
            closed += 1
        elif token in BRACKETS:
            closed, ended = (closed - 1, ended) if closed else (0, False)
        elif not closed and token == ";":
            ended = True
        elif not closed and not ended and token in _FORMS:
            return f"the form is `{_FORMS[token]}`"
    return ""


def _starts_item(token: Token) -> bool:
    return token.column == 1 and token in ITEMS


def _missing_punctuation(
    token: Token, previous: Token, opened: Sequence[Token], found: str, expected: Collection[str]
) -> Diagnostic:
    """What may follow a whole expression or name, leaving out the operators that always may."""
    marks = [x for x in _PUNCTUATION if x in expected and not (x == "(" and "+" in expected)]
    span, help = span_of(token, token), ""
    if ";" in marks and (token.line != previous.line or token.type == "$END" or token == "}"):
        end = span_of(previous, previous)
        after = Span(end.file, end.end_line, end.end_column, end.end_line, end.end_column + 1)
        return Diagnostic(f"expected `;` after `{previous[:40]}`", after, "a statement ends in `;`")
    if previous == "return":
        span, help = span_of(previous, token), f"there is no `return`: {_BODY}"
    elif token == ";" and "}" in marks:
        help = "a body's value is its last expression, which has no `;`; name others with `let`"
    elif marks in ([":"], ["="]):
        help = ""  # the statement's form says it best
    elif token == "=":
        help = "bind a name with `let name = ...;`, and compare with `==`"
    elif token in ("<", "<=", ">", ">=", "==", "!=") and "and" in expected:
        help = "comparisons don't chain: join them with `and`"
    elif token == "|" and "|>" in expected:
        help = "a pipe is written `|>`, and the logical one `or`"
    elif opened and token in (*BRACKETS.values(), ";"):
        help = f"the `{opened[-1]}` at line {opened[-1].line}, column {opened[-1].column} is open"
    wanted = listing((f"`{mark}`" for mark in marks), "or")
    message = f"expected {wanted}, not {found}" if marks else f"unexpected {found}"
    return Diagnostic(message, span, help)
