"""A source as a row of tokens, each with its part in the syntax and what stood before it."""

# Lark's trees and tokens are untyped.
# pyright: reportUnknownMemberType=false, reportUnknownVariableType=false
# pyright: reportUnknownArgumentType=false

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from lark import Token, Tree

from .. import limits
from ..diagnostics import Diagnostic
from ..parser import parse_tokens
from ..syntax_errors import BRACKETS
from ..tree import span_of

CLOSERS = tuple(BRACKETS.values())
_BLOCKS = ("block", "anonymous_block", "net", "loss")
_TIGHT = ("call", "subscript", "attribute", "slice", "spread", "named_type", "list_type")
_LEVELS = {"-": "+", "/": "*", "//": "*", "%": "*", "@": "*"}  # operators that bind alike


@dataclass(frozen=True)
class Joint:
    """The smallest construct that holds both a word and the one before it."""

    rule: str
    start: int
    """The index of its first word."""
    depth: int


@dataclass(eq=False)
class Word:
    text: str
    joint: Joint
    spaced: bool = False
    """Whether a space goes before it, within a line."""
    is_operator: bool = False
    """Whether it stands between two operands, or two stages."""
    opener: int | None = None
    """The index of the innermost bracket that is open before it."""
    starts_line: bool = False
    above: list[str] = field(default_factory=list[str])
    """The comment lines and blank lines before it."""
    gap: int = 0
    """The spaces that the author put before it."""
    comment: str = ""
    """The one after it, on its line."""
    comment_column: int = 0

    @property
    def is_element(self) -> bool:
        """Whether it starts an element or a statement of the bracket around it, or closes it."""
        return self.opener is not None and self.opener >= self.joint.start

    @property
    def opens_owned_body(self) -> bool:
        return self.text == "{" and self.joint.rule in (*_BLOCKS, "if_", "for_")


def words_of(text: str, name: str) -> list[Word]:
    """The last is empty, and holds the comments that end the file."""
    words: list[Word] = []
    opened: list[int] = []
    end = 0
    for token, joint, rule in _tokens(parse_tokens(text, name)):
        word = Word(str(token), joint, opener=opened[-1] if opened else None)
        word.is_operator = rule in ("binary", "pipe")
        _read_gap(text, end, token.start_pos or 0, words[-1] if words else None, word)
        word.spaced = bool(words) and _is_spaced(words[-1].text, word.text, joint.rule)
        if word.text in BRACKETS:
            opened.append(len(words))
        elif word.text in CLOSERS:
            opened.pop()
        words.append(word)
        end = token.end_pos or 0
    last = Word("", Joint("file", 0, 0))
    _read_gap(text + "\n", end, len(text) + 1, words[-1] if words else None, last)
    return [*words, last]


def _tokens(file: Tree[Token]) -> Iterator[tuple[Token, Joint, str]]:
    """Each with its joint, and the rule that it is itself a part of."""
    joint, count = Joint("file", 0, 0), 0
    stack: list[tuple[Joint, Tree[Token], Iterator[Any]]] = [(joint, file, iter(file.children))]
    while stack:
        around, tree, children = stack[-1]
        if around.start < count:
            joint = around
        match next(children, ...):
            case Token() as token:
                if len(stack) > 4 * limits.DEPTH:  # a few rules to each expression
                    message = f"expressions nest more than {limits.DEPTH} deep"
                    raise Diagnostic(message, span_of(token, token), "name a part with `let`")
                yield token, joint, around.rule
                count += 1
            case Tree() as child:
                inner = Joint(str(child.data), count, around.depth + 1)
                if child.data == "inner" or _continues(tree, child):
                    inner = around
                stack.append((inner, child, iter(child.children)))
            case None:  # an optional part that is absent
                pass
            case _:
                stack.pop()


def _continues(tree: Tree[Token], child: Tree[Token]) -> bool:
    """Whether both belong to one chain, such as `a + b - c` or `if ... else if ...`."""
    if tree.data == child.data == "binary":
        ours, theirs = (str(x.children[1]) for x in (tree, child))
        return _LEVELS.get(ours, ours) == _LEVELS.get(theirs, theirs)
    return tree.data == child.data == "if_" and child is tree.children[-1]


def _read_gap(text: str, start: int, stop: int, previous: Word | None, word: Word) -> None:
    """Between two tokens there are only white space and comments."""
    *lines, spaces = text[start:stop].split("\n")
    word.starts_line, word.gap = bool(lines), len(spaces)
    if previous and lines and (remark := lines.pop(0)).strip():
        previous.comment = remark.strip()
        previous.comment_column = start - text.rfind("\n", 0, start) - 1 + remark.index("#")
    word.above = [line.strip() for line in lines]


def _is_spaced(before: str, text: str, rule: str) -> bool:
    if before in ("(", "[") or text in (",", ";", ")", "]", "?"):
        return False
    if before == "," or (before, text) == ("list", "<"):  # `list<` is another token
        return True
    if rule in _BLOCKS:
        return text != "(" or before in ("->", "against")
    if rule == "unary":
        return before == "not"
    return rule not in _TIGHT and text != ":" and not (rule == "binary" and ".." in (before, text))
