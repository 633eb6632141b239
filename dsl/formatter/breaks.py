"""Where lines start, and how far in."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..syntax_errors import BRACKETS
from .words import CLOSERS, Word

WIDTH = 100
INDENT = 4


@dataclass(frozen=True)
class Line:
    indent: int
    words: Sequence[Word]

    def text(self, pads: Sequence[int] = ()) -> str:
        """`pads` has further spaces to go before each word."""
        parts = (
            " " * ((i > 0 and word.spaced) + (pads[i] if pads else 0)) + word.text
            for i, word in enumerate(self.words)
        )
        return " " * self.indent + "".join(parts)


def break_lines(words: Sequence[Word]) -> list[Line]:
    """Keep the author's breaks, add those that they imply, and then break what is too long."""
    for previous, word in pairwise(words):
        _tidy(previous, word)
    for word, following in pairwise(words):
        if word.text == "|>" and following.starts_line and not _is_pinned(word, following):
            word.starts_line, following.starts_line, following.above = True, False, []
    words[0].starts_line = True
    while True:
        _balance(words)
        lines = _indented(words)
        breaks = [word for line in lines if len(line.text()) > WIDTH for word in _breaks(line)]
        if not breaks:
            return lines
        for word in breaks:
            word.starts_line = True


def _is_pinned(previous: Word, word: Word) -> bool:
    """Whether a comment holds a break between them."""
    return bool(previous.comment) or any(word.above)


def _tidy(previous: Word, word: Word) -> None:
    """Items and statements start lines. Punctuation, `else` and a construct's `{` don't."""
    if word.joint.rule == "file" or previous.text == ";":
        if not word.starts_line and word.joint.rule == "file":
            word.above = [""] * (previous.text == "}" or word.text in ("block", "net", "loss"))
        word.starts_line = True
        return
    clings = word.text in ("else", "as") or word.opens_owned_body or previous.text == "else"
    tight = not word.spaced and word.text not in CLOSERS and previous.text not in BRACKETS
    if (clings or tight) and not _is_pinned(previous, word):
        word.starts_line, word.above = False, []


def _balance(words: Sequence[Word]) -> None:
    """Brackets whose elements take several lines stand apart from them, and so do all the
    branches of an `if` when one does."""
    pairs = [
        (x.opener, i) for i, x in enumerate(words) if x.text in CLOSERS and x.opener is not None
    ]
    while True:
        latest: list[int] = []  # for each word, the last one up to it that starts a line
        for i, word in enumerate(words):
            latest.append(i if word.starts_line else latest[-1])
        spread = {x.opener for x in words if x.starts_line and x.is_element}
        spread |= {
            start for start, end in pairs if words[start].text == "{" and latest[end] > start
        }
        branches = {
            start: words[start].joint for start, _ in pairs if words[start].opens_owned_body
        }
        choices = {joint for start, joint in branches.items() if start in spread}
        spread |= {start for start, joint in branches.items() if joint in choices}
        missing = [words[i] for start, end in pairs if start in spread for i in (start + 1, end)]
        if all(word.starts_line for word in missing):
            return
        for word in missing:
            word.starts_line = True


def _indented(words: Sequence[Word]) -> list[Line]:
    indents: list[int] = []  # of each word's line
    for word in words:
        indents.append(_indent(word, words, indents) if word.starts_line else indents[-1])
    starts = [i for i, word in enumerate(words) if word.starts_line]
    return [Line(indents[i], words[i:j]) for i, j in pairwise([*starts, len(words)])]


def _indent(word: Word, words: Sequence[Word], indents: Sequence[int]) -> int:
    """One step in from the line where the construct around it began, with a few that stay level."""
    if word.joint.rule == "file":
        return 0
    if word.is_element and word.opener is not None:
        bracket = words[word.opener]
        start = bracket.joint.start if bracket.opens_owned_body else word.opener
        return indents[start] + INDENT * (word.text not in CLOSERS)
    start = word.joint.start
    level = word.text == "else" or word.opens_owned_body
    level |= word.text == "|>" and words[start].starts_line
    return indents[start] + INDENT * (not level)


def _breaks(line: Line) -> list[Word]:
    """Where to break a long line: at the joints of its outermost construct that has any."""

    def rank(i: int) -> tuple[int, int] | None:
        before, word = words[i - 1].text, words[i]
        if before in BRACKETS and word.text not in CLOSERS:
            return word.joint.depth - words[i - 1].opens_owned_body, before != "{"
        if (word.is_operator and word.spaced) or (before == "," and word.text not in CLOSERS):
            return word.joint.depth, 2
        return None

    words = line.words
    ranks = {i: found for i in range(1, len(words)) if (found := rank(i))}
    if not ranks:
        return []
    best = min(ranks.values())
    joints = [i for i in ranks if ranks[i] == best]
    if best[1] < 2:
        return [words[joints[-1]]]
    if words[joints[0]].text == "|>":  # a bare name, such as `relu`, stays with the stage before
        calls = [i for i in joints if i + 2 < len(words) and words[i + 2].text not in ("|>", ";")]
        first = joints[:1] if words[0].text != "|>" else []
        return [words[i] for i in first + calls or joints]
    return _filled(line, joints)


def _filled(line: Line, joints: Sequence[int]) -> list[Word]:
    """As few of these breaks as it takes."""
    chosen: list[Word] = []
    indent = line.indent + INDENT * (not line.words[joints[0]].is_element)
    width = len(Line(line.indent, line.words[: joints[0]]).text())
    for start, stop in pairwise([*joints, len(line.words)]):
        part = len(Line(0, line.words[start:stop]).text())
        width += 1 + part
        if width > WIDTH:
            chosen.append(line.words[start])
            width = indent + part
    return chosen
