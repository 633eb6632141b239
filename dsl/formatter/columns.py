"""Lining up tables and comments. What the author has lined up already is left as it is."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from ..syntax_errors import BRACKETS
from .breaks import INDENT, WIDTH, Line
from .words import CLOSERS

_Cell = tuple[int, int]  # the indices of its first and last words, without brackets and commas
_Pads = list[int]  # the further spaces before each word of a line


def aligned(lines: Sequence[Line]) -> Iterator[str]:
    """The text of the file, line by line."""
    code: list[str] = []
    for table, (*rows,) in groupby(lines, _table):
        code += map(Line.text, rows) if table is None or len(rows) < 2 else _tabulated(rows)
    written = False
    for i, (line, text) in enumerate(zip(lines, _commented(lines, code), strict=True)):
        first = line.words[0]
        closes = first.text in CLOSERS
        above = [
            x for x, before in zip(first.above, ["#", *first.above], strict=False) if x or before
        ]
        if above[:1] == [""] and (not written or lines[i - 1].words[-1].text in BRACKETS):
            del above[0]
        if above[-1:] == [""] and (closes or not first.text):
            del above[-1]
        yield from (x and " " * (line.indent + INDENT * closes) + x for x in above)
        if first.text:
            yield text
        written = True


def _commented(lines: Sequence[Line], code: Sequence[str]) -> Iterator[str]:
    """The comments of neighbouring lines start in one column."""
    pairs = zip(lines, code, strict=True)
    for (has, _), (*run,) in groupby(pairs, lambda x: (bool(x[0].words[-1].comment), x[0].indent)):
        least = 2 + max(len(text) for _, text in run)
        columns = {line.words[-1].comment_column for line, _ in run}
        column = max(least, *columns) if len(columns) == 1 else least
        for line, text in run:
            yield text.ljust(column) + line.words[-1].comment if has else text


def _table(line: Line) -> int | None:
    """The list that a line is a row of, if it holds whole elements."""
    first = line.words[0]
    depth = sum((x.text in BRACKETS) - (x.text in CLOSERS) for x in line.words)
    return first.opener if first.joint.rule == "list" and first.is_element and not depth else None


def _tabulated(rows: Sequence[Line]) -> list[str]:
    cells = [_cells(row) for row in rows]
    theirs = [[0] * len(row.words) for row in rows]
    for row, pads, found in zip(rows, theirs, cells, strict=True):
        for first, _ in found:
            pads[first] = max(0, row.words[first].gap - row.words[first].spaced) if first else 0
    if _is_lined_up(rows, cells, theirs):
        return [row.text(pads) for row, pads in zip(rows, theirs, strict=True)]
    regular = len({len(found) for found in cells[:-1]}) == 1 and len(cells[-1]) <= len(cells[0])
    if regular and all(row.words[0].text in ("(", "[") for row in rows):
        texts = [row.text(pads) for row, pads in zip(rows, _line_up(rows, cells), strict=True)]
        if max(map(len, texts)) <= WIDTH:
            return texts
    return [row.text() for row in rows]


def _cells(row: Line) -> list[_Cell]:
    commas = [i for i, word in enumerate(row.words) if word.text == ","]
    cells: list[_Cell] = []
    for before, after in pairwise([-1, *commas, len(row.words)]):
        inner = [i for i in range(before + 1, after) if row.words[i].text not in "()[]"]
        cells += [(inner[0], inner[-1])] if inner else []
    return cells


def _edges(row: Line, cell: _Cell, pads: _Pads) -> tuple[int, int]:
    """The columns at which a cell starts and ends."""
    start, end = (len(Line(row.indent, row.words[: i + 1]).text(pads)) for i in cell)
    return start - len(row.words[cell[0]].text), end


def _columns(cells: Sequence[Sequence[_Cell]]) -> Iterator[dict[int, _Cell]]:
    """Each column's cells, by their rows."""
    for column in range(max(map(len, cells))):
        yield {i: found[column] for i, found in enumerate(cells) if column < len(found)}


def _is_lined_up(
    rows: Sequence[Line], cells: Sequence[Sequence[_Cell]], pads: Sequence[_Pads]
) -> bool:
    """Whether each column's cells start together or end together."""
    for column in _columns(cells):
        starts, ends = zip(
            *(_edges(rows[i], cell, pads[i]) for i, cell in column.items()), strict=True
        )
        if len(set(starts)) > 1 and len(set(ends)) > 1:
            return False
    return True


def _line_up(rows: Sequence[Line], cells: Sequence[Sequence[_Cell]]) -> list[_Pads]:
    """Numbers end together, and anything else starts together."""
    pads = [[0] * len(row.words) for row in rows]
    for column in _columns(cells):
        texts = {i: Line(0, rows[i].words[a : b + 1]).text() for i, (a, b) in column.items()}
        numbers = all(re.fullmatch(r"-?\d\S*", text) for text in texts.values())
        starts = {i: _edges(rows[i], cell, pads[i])[0] for i, cell in column.items()}
        start, width = max(starts.values()), max(map(len, texts.values()))
        for i, (first, _) in column.items():
            pads[i][first] = start - starts[i] + numbers * (width - len(texts[i]))
    return pads
