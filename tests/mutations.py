"""Mutated sources, and what must hold of each. `python tests/mutations.py MINUTES` runs a campaign.

Every text gives a net or a diagnostic. If it parses, it can be formatted, to the same tokens and
comments, and only once. If it gives a net, that can be summarised and drawn.
"""

import random
import re
import sys
import time
import traceback
from collections import Counter
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

import netc
from netc import dsl

ROOT = Path(__file__).parent.parent
_PIECE = re.compile(
    r'\s+|#.*|"[^"\n]*"|list<|\d+\.\d+|\d+e-\d+|\w+|\.\.\.?|\|>|->|[=!<>]=|\*\*|//|\S'
)
_KEYWORDS = set(re.findall(r'"([a-z]+)"', dsl.parser.GRAMMAR.read_text()))
_VALUES = [
    "0", "1", "-1", "2", "0.5", "1e308", "1e-320", "999999", "2147483647", "9223372036854775807",
    "inf", "-inf", "none", "true", "[]", "[0]", "[[1, 2], [3]]", "(1, -1)", '""', '"ij,j->i"',
    "it", "training", "batch_size", "arange(3)", "random([2])", "normal(1)", "block(x) { x }",
]  # fmt: skip
_OPERATORS = ("+", "-", "*", "/", "//", "%", "@", "**", "==", "!=", "<=", ">=")
_SIZES = ["-1", "0", "1", "2", "3", "[1]", "[0, 1]", "[2, -1]", "[(1, 2)]", "same", "true"]
_ODDS = {"name": 2, "literal": 8, "operator": 4}
_SPACES = [" ", "\t", "\n", "\n\n\n", "\r\n", "\r", " " * 70, " # é <b>\n", "\n  # above\n\n"]
_CHARACTERS = '\0\x0c\x1b"\\{}()[]#\x85\xa0é−“\u2028\ufeff\U0001f600'


def read(*patterns):
    return [path.read_text("utf-8") for x in patterns for path in sorted(ROOT.glob(x))]


SMALL = 3 * read("tests/nets/*.net", "examples/autoencoder.net")
SMALL += re.findall(r"```net\n(.*?)```", "".join(read("docs/*.md")), re.S)
ALL = 5 * SMALL + read("examples/*.net", "nets/*.net", "tests/errors/**/*.net")


def sort_of(piece):
    if piece.isspace() or piece[0] == "#":
        return "space"
    if piece in _KEYWORDS:
        return "keyword"
    if piece[0].isalnum() or piece[0] in '_"':
        return "name" if piece.isidentifier() else "literal"
    return "operator" if piece in _OPERATORS else "mark"


_PIECES = sorted({x for text in ALL + read("dsl/prelude/*.net") for x in _PIECE.findall(text)})
_CALLEES = sorted([*dsl.builtins.BUILTINS, *dsl.modules.prelude_sources()])
_BY_SORT = {sort: [x for x in _PIECES if sort_of(x) == sort] for sort in {*map(sort_of, _PIECES)}}


def mutant(sources, seed):
    """Most changes keep the sort of a token, so that the text parses and reaches the checker."""
    rng = random.Random(seed)
    pieces = _PIECE.findall(rng.choice(sources)) or [" "]
    for _ in range(rng.choice([1, 1, 1, 2, 3, 6])):
        (i,) = rng.choices(range(len(pieces)), [_ODDS.get(sort_of(x), 1) for x in pieces])
        pieces[i : i + 1] = _changed(pieces, i, rng) or [" "]
    return "".join(pieces)


def _changed(pieces, i, rng):
    piece, sort, roll = pieces[i], sort_of(pieces[i]), rng.random()
    if piece == "|>" and roll < 0.9:
        arguments = rng.choices(rng.choice([_VALUES, _SIZES]), k=rng.randrange(4))
        return [piece, f"{rng.choice(_CALLEES)}({', '.join(arguments)})", piece]
    if roll < 0.02:
        return []
    if roll < 0.04:
        return [piece, rng.choice([*_CHARACTERS, *rng.sample(_PIECES, 30)])]
    if roll < 0.06:
        return [piece, *pieces[i + 1 : i + rng.randrange(2, 30)] * rng.choice([1, 1, 50])]
    if roll < 0.08:
        return [piece, rng.choice(rng.choice(ALL).splitlines(keepends=True) or [" "])]
    if sort in ("space", "mark", "keyword") and roll < 0.97:
        return [piece, rng.choice(_SPACES)]
    if sort == "name" and "".join(pieces[i + 1 : i + 2]) == "(":
        return [rng.choice(_CALLEES)]
    if sort in ("name", "literal"):
        own = [x for x in pieces if sort_of(x) == sort]
        value = rng.choice(rng.choice([own, _VALUES, [piece]]))
        return [value if value != piece else f"{rng.choice(_CALLEES)}({piece})"]
    return [rng.choice(_BY_SORT[sort])]


def words(text):
    """The tokens, and then the comments."""
    pieces = [x.rstrip() for x in _PIECE.findall(dsl.parser.clean(text)) if not x.isspace()]
    return sorted(pieces, key=lambda piece: piece[0] == "#")


def outcome(text):
    try:
        formatted = dsl.format_source(text)
    except dsl.Diagnostic:
        formatted = None
    else:
        assert words(formatted) == words(text)
        assert dsl.format_source(formatted) == formatted
    try:
        net = netc.loads(text)
        summary = net.check()
    except dsl.Diagnostic as error:
        assert "^" in str(error)
        return "syntax error" if formatted is None else "other diagnostic"
    assert all("^" in str(warning) for warning in summary.warnings)
    ElementTree.fromstring(net.draw())
    return "net"


def campaign(minutes, first=0):
    outcomes, slowest, end = Counter(), (0, first), time.monotonic() + 60 * minutes
    for seed in count(first):
        start = time.process_time()
        try:
            outcomes[outcome(mutant(ALL, seed))] += 1
        except Exception:
            outcomes["FAILURE"] += 1
            print(f"seed {seed}: {traceback.format_exc(-2)}", flush=True)
        slowest = max(slowest, (time.process_time() - start, seed))
        if time.monotonic() > end:
            break
    print(f"{outcomes.total()} texts: {dict(outcomes)}; seed {slowest[1]} took {slowest[0]:.1f} s")
    return outcomes["FAILURE"] > 0


if __name__ == "__main__":
    sys.exit(campaign(float(sys.argv[1]), *map(int, sys.argv[2:])))
